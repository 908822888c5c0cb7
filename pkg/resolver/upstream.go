package resolver

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	// fetchTimeout bounds a whole lookup, with its retries and aliases.
	fetchTimeout = 8 * time.Second
	maxAliases   = 16
	// maxAddrs AAAA records fit in one TCP message.
	maxAddrs = 2048

	maxTTL         = 3600
	maxNegativeTTL = 60
	// bareNegativeTTL is for a negative answer that has no SOA to give one.
	bareNegativeTTL = 1
)

// fetch asks the upstreams, and follows the name's chain of aliases to its end.
func fetch(upstreams []string, q question) answer {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	c := chain{name: dns.Fqdn(q.name), ttl: maxTTL}
	for {
		asked := c.name
		reply := ask(ctx, upstreams, asked, q.qtype)
		if reply == nil || !c.follow(reply.Answer) {
			return answer{rcode: dns.RcodeServerFailure}
		}
		a := answer{rcode: reply.Rcode}
		if a.rcode == dns.RcodeSuccess {
			a.addrs = c.addresses(reply.Answer, q.qtype)
		}
		if len(a.addrs) == 0 {
			ttl, final := negativeTTL(reply.Ns, c.name)
			if a.rcode == dns.RcodeSuccess && c.name != asked && !final {
				continue // the server stopped at an alias
			}
			c.ttl = min(c.ttl, ttl)
		}
		a.expires = time.Now().Add(time.Duration(c.ttl) * time.Second)
		return a
	}
}

// A chain is the way from the asked name to its addresses. Records that are
// not on it are never looked at, so they open nothing.
type chain struct {
	name    string // the end so far, fully qualified and in lower case
	aliases int
	ttl     uint32 // the least so far
}

func (c *chain) owns(rr dns.RR, rrtype uint16) bool {
	h := rr.Header()
	return h.Rrtype == rrtype && h.Class == dns.ClassINET && dns.CanonicalName(h.Name) == c.name
}

// follow moves along the aliases in records, and fails if there are too many.
func (c *chain) follow(records []dns.RR) bool {
	for ; c.aliases <= maxAliases; c.aliases++ {
		i := slices.IndexFunc(records, func(rr dns.RR) bool { return c.owns(rr, dns.TypeCNAME) })
		if i < 0 {
			return true
		}
		alias, ok := records[i].(*dns.CNAME)
		if !ok {
			break
		}
		c.name, c.ttl = dns.CanonicalName(alias.Target), min(c.ttl, alias.Hdr.Ttl)
	}
	return false
}

func (c *chain) addresses(records []dns.RR, qtype uint16) (addrs []netip.Addr) {
	for _, rr := range records {
		var ip []byte
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A
		case *dns.AAAA:
			ip = rr.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok && c.owns(rr, qtype) {
			addrs, c.ttl = appendAddr(addrs, addr.Unmap()), min(c.ttl, rr.Header().Ttl)
		}
	}
	return addrs
}

func appendAddr(addrs []netip.Addr, addr netip.Addr) []netip.Addr {
	if len(addrs) == maxAddrs || slices.Contains(addrs, addr) {
		return addrs
	}
	return append(addrs, addr)
}

// negativeTTL says how long name stays without records, and whether its own
// zone said so.
func negativeTTL(authority []dns.RR, name string) (ttl uint32, final bool) {
	for _, rr := range authority {
		if soa, ok := rr.(*dns.SOA); ok && dns.IsSubDomain(soa.Hdr.Name, name) {
			return min(soa.Hdr.Ttl, soa.Minttl, maxNegativeTTL), true
		}
	}
	return bareNegativeTTL, false
}

// ask returns the first definite reply, or nil. The first round is impatient,
// to get past a dead server; the second waits for a slow one.
func ask(ctx context.Context, upstreams []string, name string, qtype uint16) *dns.Msg {
	for _, timeout := range []time.Duration{time.Second, 3 * time.Second} {
		for _, server := range upstreams {
			query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(advertisedSize, false)
			client := dns.Client{Timeout: timeout}
			reply, _, err := client.ExchangeContext(ctx, query, server)
			if reply != nil && reply.Truncated { // one cut mid-record comes with an error
				client.Net = "tcp"
				reply, _, err = client.ExchangeContext(ctx, query, server)
			}
			if err == nil && settles(reply, query.Question[0]) {
				return reply
			}
		}
	}
	return nil
}

func settles(reply *dns.Msg, asked dns.Question) bool {
	if !reply.Response || len(reply.Question) != 1 {
		return false
	}
	echoed := reply.Question[0]
	echoed.Name = dns.CanonicalName(echoed.Name)
	return echoed == asked && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError)
}
