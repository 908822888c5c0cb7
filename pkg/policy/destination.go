package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/papd/papd/pkg/strictyaml"
)

// A Scheme is how a destination is reached.
type Scheme string

// The schemes.
const (
	SchemeTLS  Scheme = "tls"  // TCP, with the server name checked
	SchemeHTTP Scheme = "http" // plain HTTP, with each request checked
	SchemeTCP  Scheme = "tcp"  // by address and port
	SchemeUDP  Scheme = "udp"  // by address and port
	SchemeHost Scheme = "host" // TCP and UDP on the host's loopback
	SchemeAny  Scheme = ""     // an exception for every port and protocol
)

// A Destination is one entry of a capability, or of a list of exceptions.
type Destination struct {
	Scheme Scheme
	// One of Name and Prefix is set. Name may be a pattern.
	Name         string
	Prefix       netip.Prefix
	Ports        PortRange
	AllowPrivate bool
	// Line is the template's line that has it or names its preset, or zero.
	Line int
}

// String returns the shortest spelling of d.
func (d Destination) String() string {
	switch {
	case d.Scheme == SchemeAny && d.Name == "":
		return strings.Trim(d.host(), "[]")
	case d.Scheme == SchemeAny, d.Scheme == SchemeTLS && d.Ports == httpsPort && strings.Contains(d.Name, "."):
		return d.Name
	case d.Scheme == SchemeHost && d.Ports == AllPorts:
		return "host://"
	case d.Scheme == SchemeHost:
		return "host://" + d.Ports.String()
	case d.Ports == AllPorts, d.Scheme == SchemeHTTP && d.Ports == httpPort:
		return string(d.Scheme) + "://" + d.host()
	}
	return string(d.Scheme) + "://" + d.host() + ":" + d.Ports.String()
}

func (d Destination) host() string {
	if d.Name != "" {
		return d.Name
	}
	text := d.Prefix.String()
	if d.Prefix.IsSingleIP() {
		text = d.Prefix.Addr().String()
	}
	if d.Prefix.Addr().Is6() {
		return "[" + text + "]"
	}
	return text
}

func (d Destination) protocols() []Protocol {
	switch d.Scheme {
	case SchemeTLS, SchemeHTTP, SchemeTCP:
		return []Protocol{TCP}
	case SchemeUDP:
		return []Protocol{UDP}
	default:
		return []Protocol{TCP, UDP}
	}
}

// ParseDestination parses an entry of a capability.
func ParseDestination(text string) (Destination, error) { return parseDestination(text, false) }

// parseDestination parses an entry of a capability or, more loosely, of deny
// or quiet. Its error quotes text.
func parseDestination(text string, exception bool) (Destination, error) {
	text = strings.TrimSpace(text)
	if at := strings.LastIndexByte(text, '@'); at >= 0 { // what precedes it may be a password
		return Destination{}, fmt.Errorf("%s: a destination has no user name or password; for ssh write tcp://HOST:22", strictyaml.Quote("..."+text[at:]))
	}
	s, err := split(text)
	var d Destination
	if err == nil {
		d, err = s.destination()
	}
	if err == nil && exception {
		d = s.widen(d)
	}
	if err == nil {
		err = s.check(d, exception)
	}
	if err != nil {
		return Destination{}, fmt.Errorf("%s: %w", strictyaml.Quote(text), err)
	}
	return d, nil
}

// A spelling is a destination as written, in parts.
type spelling struct {
	scheme, host, ports string
	hasPorts            bool
}

func split(text string) (spelling, error) {
	const longest = 2048
	if len(text) > longest {
		return spelling{}, errors.New("too long for a destination")
	}
	if strings.ContainsAny(text, ", \t\n") {
		return spelling{}, errors.New("a destination has no spaces or commas; give each one on its own")
	}
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		scheme, rest = "", text
	}
	s := spelling{scheme: strings.ToLower(scheme), host: strings.TrimSuffix(rest, "/")}
	switch s.scheme {
	case "", "https", "http", "tls", "tcp", "udp":
	case "host":
		return spelling{scheme: "host", ports: s.host, hasPorts: s.host != ""}, nil
	default:
		return s, fmt.Errorf("unknown scheme %s; the choices are https://, http://, tls://, tcp://, udp:// and host://", strictyaml.Quote(scheme))
	}
	colon := strings.LastIndexByte(s.host, ':')
	bracket := strings.IndexByte(s.host, ']')
	if authority, _, _ := strings.Cut(s.host, "/"); bracket < 0 && strings.Count(authority, ":") > 1 && s.scheme != "" {
		return s, errors.New("put an IPv6 address in brackets, as in tcp://[2001:db8::1]:22")
	}
	if colon > bracket && (bracket >= 0 || strings.Count(s.host, ":") == 1) {
		s.host, s.ports, s.hasPorts = s.host[:colon], s.host[colon+1:], true
	}
	if strings.HasPrefix(s.host, "[") && bracket > 0 {
		s.host = strings.Replace(s.host[1:], "]", "", 1)
	}
	return s, nil
}

var errPath = errors.New("a destination has no path; to limit a host to paths, give its rule in a template `paths:`, as in {to: example.com, paths: /docs/**}")

// destination parses the parts, without judging their combination.
func (s spelling) destination() (d Destination, err error) {
	d = Destination{Scheme: Scheme(s.scheme), Ports: AllPorts}
	if s.scheme == "" || s.scheme == "https" {
		d.Scheme, d.Ports = SchemeTLS, httpsPort
	} else if d.Scheme == SchemeHTTP {
		d.Ports = httpPort
	}
	addressText, _, _ := strings.Cut(s.host, "/")
	address, notAddress := netip.ParseAddr(addressText)
	switch {
	case d.Scheme == SchemeHost:
		d.Prefix = hostLoopback
	case strings.ContainsAny(s.ports, "/?#"), notAddress != nil && strings.ContainsAny(s.host, "/?#"):
		err = errPath
	case notAddress == nil:
		d.Prefix, err = parsePrefix(s.host, address)
	default:
		d.Name, err = parseName(s.host)
	}
	if err == nil && s.hasPorts {
		d.Ports, err = parsePorts(s.ports)
	}
	return d, err
}

func parsePrefix(text string, address netip.Addr) (netip.Prefix, error) {
	if address.Zone() != "" {
		return netip.Prefix{}, errors.New("a rule holds on every interface; leave the %zone out")
	}
	p := single(address)
	if strings.Contains(text, "/") {
		var err error
		if p, err = netip.ParsePrefix(text); err != nil {
			return p, fmt.Errorf("after an address, / takes a prefix length from 0 to %d", address.BitLen())
		}
	}
	if p != p.Masked() {
		return p, fmt.Errorf("the address has bits set past /%d; write %s for the range or %s for the one address", p.Bits(), p.Masked(), address)
	}
	if address.Is4In6() {
		p = netip.PrefixFrom(address.Unmap(), p.Bits()-96)
	}
	return p, nil
}

// widen gives an exception the meaning that its author expects: a name as one
// would allow it, or a bare address, is excepted altogether.
func (s spelling) widen(d Destination) Destination {
	wholeName := d.Name != "" && (d.Ports == httpsPort || !s.hasPorts)
	wholeAddress := s.scheme == "" && !s.hasPorts
	if d.Scheme == SchemeTLS && (wholeName || wholeAddress) || d.Scheme == SchemeHTTP && d.Name != "" && d.Ports == httpPort {
		d.Scheme, d.Ports = SchemeAny, AllPorts
	} else if d.Scheme == SchemeHTTP {
		d.Scheme = SchemeTCP
	}
	return d
}

// check refuses a destination that can't work as it reads.
func (s spelling) check(d Destination, exception bool) error {
	ports := cmp.Or(s.ports, "PORT")
	if d.Ports == httpsPort || d.Ports == httpPort {
		ports = d.Ports.String()
	}
	literal := d.Name == "" && d.Scheme != SchemeHost
	switch {
	case d.Ports == dnsPort:
		return errors.New("a task's DNS always goes to papd, so a rule for port 53 has no effect; list the names that it may look up")
	case strings.HasSuffix("."+d.Name, ".localhost"), literal && d.Prefix.Addr().IsLoopback():
		return fmt.Errorf("a task has a loopback of its own, which needs no rule; for the host's write host://%s", ports)
	case literal && !exception && contains(StandIns, d.Prefix):
		return fmt.Errorf("%s holds the addresses that stand in for names; give the name", StandIns)
	case literal && !exception && classify(d.Prefix) == unusable:
		return errors.New("unspecified, multicast and broadcast addresses can't be allowed; for every public address write 0.0.0.0/0 or [::/0]")
	case literal && d.Scheme == SchemeTLS:
		return fmt.Errorf("an address has no TLS server name to check; write tcp://%s:%s", d.host(), ports)
	case s.scheme == "" && d.Scheme == SchemeTLS && d.Ports != httpsPort:
		return fmt.Errorf("say what to check: tcp://%s:%s for any protocol on that port, or tls://%[1]s:%[2]s to check the TLS server name too", d.Name, ports)
	case !s.hasPorts && !exception && d.Ports == AllPorts:
		d.Ports = httpsPort
		if d.Scheme == SchemeTLS {
			d.Ports = PortRange{8443, 8443}
		}
		return fmt.Errorf("the port is missing; write it as in %s", d)
	case (d.Scheme == SchemeTLS || d.Scheme == SchemeHTTP) && d.Ports.First != d.Ports.Last:
		return fmt.Errorf("%s:// takes one port; list each, or write tcp://%s:%s", d.Scheme, d.host(), ports)
	}
	return nil
}

// DestinationOf returns the narrowest destination that reaches a URL's host and port.
func DestinationOf(host, port string, tls bool) (Destination, error) {
	host = strings.ToLower(host)
	ip, notIP := netip.ParseAddr(host)
	switch {
	case ip.Unmap().IsLoopback(), ip.IsUnspecified(), strings.HasSuffix("."+host, ".localhost"):
		return ParseDestination("host://" + port)
	case tls && notIP != nil:
		return ParseDestination("tls://" + host + ":" + port)
	}
	return ParseDestination("tcp://" + net.JoinHostPort(host, port))
}
