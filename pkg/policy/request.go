package policy

import (
	"cmp"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/event"
)

// A Site is where HTTP requests go.
type Site struct {
	TLS  bool
	Host string // a name in lower case with no trailing dot, or an address
	Port uint16
}

// Authority returns the host, with the port unless that is the usual one.
func (s Site) Authority() string {
	authority := net.JoinHostPort(s.Host, strconv.Itoa(int(s.Port)))
	if s.TLS {
		return strings.TrimSuffix(authority, ":443")
	}
	return strings.TrimSuffix(authority, ":80")
}

// Scheme returns "https" or "http".
func (s Site) Scheme() string {
	if s.TLS {
		return "https"
	}
	return "http"
}

// URL returns the site's, with no path.
func (s Site) URL() string { return s.Scheme() + "://" + s.Authority() }

// A Request is an HTTP request, as far as rules are about it.
type Request struct {
	Site
	Method string
	Path   Path
	Query  string
}

// A RequestRuling is the decision on a Request.
type RequestRuling struct {
	Reason event.Reason
	Detail string
	// Capability granted it in the task's own template, or came nearest.
	Capability string
	// Credential is the one to add, which only the root task's template can give.
	Credential string
	// Labels and LabelIf are those of every rule that may cover the request, live or not.
	Labels  []string
	LabelIf []Classifier
}

// DecideRequest judges a request by the task's template and each of its ancestors'.
func (t *Template) DecideRequest(r Request, labels []string) (total RequestRuling) {
	for from := t; from != nil; from = from.parent {
		here := from.decideRequest(r, labels)
		if here.Reason != event.Granted {
			return here
		}
		here.Capability = cmp.Or(total.Capability, here.Capability)
		here.Labels, here.LabelIf = append(total.Labels, here.Labels...), append(total.LabelIf, here.LabelIf...)
		total = here
	}
	slices.Sort(total.Labels)
	total.Labels = slices.Compact(total.Labels)
	return total
}

// requestNearness orders the outcomes of several capabilities.
var requestNearness = []event.Reason{event.Unlisted, event.WrongPath, event.WrongMethod, event.Ratcheted, event.Granted}

func (t *Template) decideRequest(r Request, labels []string) RequestRuling {
	capabilities, refusal := t.capabilitiesAt(r.Site)
	if refusal != "" {
		return RequestRuling{Reason: refusal, Detail: "the template makes an exception of " + r.URL()}
	}
	state := t.Ratchet.State(labels)
	ruling := RequestRuling{Reason: event.Unlisted}
	var nearest *Capability
	for _, i := range capabilities {
		c := &t.Capabilities[i]
		if c.Paths == nil || slices.ContainsFunc(c.Paths, func(p PathPattern) bool { return p.MayMatch(r.Path) }) {
			ruling.Labels, ruling.LabelIf = append(ruling.Labels, c.Labels...), append(ruling.LabelIf, c.LabelIf...)
		}
		reason := event.Granted
		switch {
		case c.Paths != nil && !slices.ContainsFunc(c.Paths, func(p PathPattern) bool { return p.Matches(r.Path, r.Query) }):
			reason = event.WrongPath
		case c.Methods != nil && !slices.Contains(c.Methods, r.Method):
			reason = event.WrongMethod
		case state.Live&bit(i) == 0:
			reason = event.Ratcheted
		}
		// Of two that grant it, one with a credential wins, so that the task's own is replaced.
		if slices.Index(requestNearness, reason) > slices.Index(requestNearness, ruling.Reason) ||
			reason == event.Granted && nearest.Credential == "" && c.Credential != "" {
			ruling.Reason, nearest = reason, c
		}
	}
	if nearest == nil {
		return RequestRuling{Reason: event.Unlisted, Detail: "no rule names " + r.URL()}
	}
	switch ruling.Capability = nearest.Name; ruling.Reason {
	case event.Granted:
		ruling.Credential, ruling.Detail = nearest.Credential, "granted by "+nearest.Name
	case event.Ratcheted:
		ruling.Detail = "the state " + state.Name + " does not keep " + nearest.Name
	case event.WrongMethod:
		ruling.Detail = fmt.Sprintf("%s allows only the methods %v here", nearest.Name, nearest.Methods)
	default:
		ruling.Detail = fmt.Sprintf("no rule has this path; %s allows %.1000s", nearest.Name, fmt.Sprint(nearest.Paths))
	}
	return ruling
}

// siteRules returns t's rules for a site's host and port, and what it inherits.
func (t *Template) siteRules(s Site) []rule {
	var rules []rule
	if address, err := netip.ParseAddr(s.Host); err == nil {
		rules = t.addressRules(single(plainAddress(address)))
	} else {
		rules = t.nameRules(s.Host)
	}
	return Connection{Protocol: TCP, Port: s.Port}.applicable(rules)
}

// capabilitiesAt returns the indexes of t's capabilities for a site, or the exception to them.
func (t *Template) capabilitiesAt(s Site) (indexes []int, refusal event.Reason) {
	for _, r := range t.siteRules(s) {
		refusal = stronger(refusal, r.Refusal)
		if own := r.bits() &^ t.Observed; own != 0 && (r.from.Scheme == SchemeTCP || s.TLS == (r.from.Scheme == SchemeTLS)) {
			indexes = append(indexes, bits.TrailingZeros64(uint64(own)))
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes), refusal
}

// Reaches reports whether labels leave the task any rule for a site.
func (t *Template) Reaches(s Site, labels []string) bool {
	for ; t != nil; t = t.parent {
		live := t.Ratchet.State(labels).Live
		if indexes, _ := t.capabilitiesAt(s); !slices.ContainsFunc(indexes, func(i int) bool { return live&bit(i) != 0 }) {
			return false
		}
	}
	return true
}

// SpeaksTLS reports whether the task's connections to a host and port begin with a hello.
func (t *Template) SpeaksTLS(host string, port uint16) bool {
	return slices.ContainsFunc(t.siteRules(Site{Host: host, Port: port}), func(r rule) bool { return r.from.Scheme == SchemeTLS })
}

// Mediates reports whether the task has any destination at the request depth.
func (t *Template) Mediates() bool {
	return t != nil && (t.rules.mediated != nil || t.parent.Mediates())
}

// MediatedNames returns the names and patterns, its ancestors' too, whose TLS ends at the harness.
func (t *Template) MediatedNames() (names []string) {
	for ; t != nil; t = t.parent {
		for _, d := range t.rules.mediated {
			if d.Scheme == SchemeTLS {
				names = append(names, d.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Credentials returns the names of the credentials that t's capabilities add.
func (t *Template) Credentials() (names []string) {
	for _, c := range t.Capabilities {
		if c.Credential != "" && !slices.Contains(names, c.Credential) {
			names = append(names, c.Credential)
		}
	}
	return names
}

// ForHarness returns what the harness may reach for a root task's requests: the
// task's own destinations under the same bits, checked by the kernel alone. tokenURL
// gives the destination at which a credential is exchanged, if it has one.
func (t *Template) ForHarness(tokenURL func(credential string) (Destination, bool)) (_ *Template, err error) {
	own := &Template{Digest: t.Digest, Gates: t.Gates, Deny: t.Deny, Quiet: t.Quiet, Ratchet: t.Ratchet}
	for _, c := range t.Capabilities {
		plain := Capability{Name: c.Name, To: slices.Clone(c.To)}
		if slices.ContainsFunc(c.To, func(d Destination) bool { return !c.mediates(&d) }) {
			plain.Labels = c.Labels
		}
		for i, d := range plain.To {
			if d.Scheme == SchemeHTTP {
				plain.To[i].Scheme = SchemeTCP
			}
		}
		if d, ok := tokenURL(c.Credential); ok {
			plain.To = append(plain.To, d)
		}
		own.Capabilities = append(own.Capabilities, plain)
	}
	own.rules, err = compile(own)
	return own, err
}
