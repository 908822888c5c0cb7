package export

// What both formats want to know of an event, and the event does not say outright.

import (
	"cmp"
	"math"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/event"
)

const logName = "papd.activity"

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
})

// uidOf is the same each time that a record is sent. The number alone would
// recur on another host, and after a power loss.
func uidOf(e *event.Event) string {
	if e.Seq == 0 {
		return ""
	}
	return strconv.FormatInt(e.Time.UnixNano(), 10) + "-" + strconv.FormatUint(e.Seq, 10)
}

func nameOf(principal string) string { return strings.TrimPrefix(principal, "user:") }

func signed(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

func isLoss(e *event.Event) bool { return e.Operation == event.Lose || e.Operation == event.Gap }

func isHTTP(e *event.Event) bool {
	return e.HTTP != event.HTTP{} || e.Component == event.Harness && (strings.HasPrefix(e.Resource, "https://") || strings.HasPrefix(e.Resource, "http://"))
}

// splitResource takes "tool:NAME" and the like apart.
func splitResource(resource string) (kind, name string) {
	if kind, name, found := strings.Cut(resource, ":"); found {
		return kind, name
	}
	return "", resource
}

// A severity has its value in each format.
type severity struct{ ocsf, otlp enum }

var (
	routine  = severity{enum{1, "Informational"}, enum{9, "INFO"}}
	notable  = severity{enum{2, "Low"}, enum{13, "WARN"}}
	alarming = severity{enum{4, "High"}, enum{17, "ERROR"}}
)

func severityOf(e *event.Event) severity {
	switch {
	// The transition itself closes connections; it is the new attempts that tell.
	case e.Operation == event.Lose, e.Reason == event.Ratcheted && e.Operation != event.Close:
		return alarming
	case e.Reason == event.Quiet, e.Reason == event.SearchDomain:
		return routine
	case e.Decision == event.Deny, e.Reason == event.WouldDeny, e.Operation == event.Gap, e.Operation == event.Declassify:
		return notable
	}
	return routine
}

// A peer is the other end of a task's traffic. Any part may be unknown.
type peer struct {
	name, ip        string
	port, localPort uint16 // an inbound flow has only the second
	scheme          string // above the transport: tls, http or https
	transport       string
	protocol        uint8
}

func peerOf(e *event.Event) (p peer) {
	host := ""
	kind, rest := splitResource(e.Resource)
	switch kind {
	case "ip-protocol":
		number, _ := strconv.ParseUint(rest, 10, 8)
		p.protocol = uint8(number)
	case "listen":
		rest, p.transport, _ = strings.Cut(rest, "/")
		p.localPort = portOf(rest)
	case "host":
		p.port = portOf(strings.TrimPrefix(rest, "//"))
		p.transport = map[event.Operation]string{event.Connect: "tcp", event.Send: "udp"}[e.Operation]
	case "tcp", "udp", "tls", "http", "https":
		authority, _, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "/")
		u := url.URL{Host: authority}
		host, p.port = u.Hostname(), cmp.Or(portOf(u.Port()), map[string]uint16{"http": 80, "https": 443}[kind])
		if p.transport = kind; kind != "tcp" && kind != "udp" {
			p.scheme, p.transport = kind, "tcp"
		}
	}
	p.protocol = cmp.Or(p.protocol, map[string]uint8{"tcp": 6, "udp": 17}[p.transport])
	if address, err := netip.ParseAddr(e.Address); err == nil {
		p.ip = address.WithZone("").String()
	}
	host = cmp.Or(e.Host, host)
	if address, err := netip.ParseAddr(host); err != nil {
		p.name = host
	} else if p.ip == "" {
		p.ip = address.WithZone("").String()
	}
	return p
}

func portOf(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}
