package island

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNSAddress is where the world's DNS server usually listens.
const DNSAddress = "198.51.100.53:53"

// maxAliases bounds a chain of CNAME records, which may be a loop.
const maxAliases = 16

// A DNS is a name server, on UDP and TCP, whose records can be edited while it
// runs. It answers as a recursive server does, following CNAME records.
type DNS struct {
	packets net.PacketConn
	streams net.Listener

	mu      sync.Mutex
	records map[string][]dns.RR // by canonical name
	queries []Query
}

// A Query is a question that reached the server.
type Query struct {
	Name string // in lower case, with no final dot
	Type uint16
	TCP  bool
}

// ServeDNS starts a name server that knows no names yet.
func (n *Namespace) ServeDNS(address string) (*DNS, error) {
	packets, err := n.ListenPacket(address)
	if err != nil {
		return nil, fmt.Errorf("serve DNS: %w", err)
	}
	streams, err := n.Listen(address)
	if err != nil {
		_ = packets.Close()
		return nil, fmt.Errorf("serve DNS: %w", err)
	}
	server := &DNS{packets: packets, streams: streams, records: map[string][]dns.RR{}}
	handler := dns.HandlerFunc(server.serve)
	// Both end when Close takes their socket away.
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, handler) }()
	return server, nil
}

// Close stops the server.
func (d *DNS) Close() {
	_ = d.packets.Close()
	_ = d.streams.Close()
}

// Set gives name these addresses, with a TTL of a minute.
func (d *DNS) Set(name string, addresses ...string) { d.SetTTL(name, 60, addresses...) }

// SetTTL gives name these addresses. It panics if one is malformed.
func (d *DNS) SetTTL(name string, seconds uint32, addresses ...string) {
	var records []dns.RR
	for _, text := range addresses {
		header := dns.RR_Header{Name: dns.CanonicalName(name), Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: seconds}
		if address := netip.MustParseAddr(text); address.Is4() {
			records = append(records, &dns.A{Hdr: header, A: address.AsSlice()})
		} else {
			header.Rrtype = dns.TypeAAAA
			records = append(records, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	d.SetRecords(name, records...)
}

// SetRecords replaces what the server answers about name. A record that
// belongs to another name is sent along all the same. With no records, the
// name does not exist.
func (d *DNS) SetRecords(name string, records ...dns.RR) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[dns.CanonicalName(name)] = records
}

// Queries returns every question so far, oldest first.
func (d *DNS) Queries() []Query {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

// Asked reports whether any question was about name.
func (d *DNS) Asked(name string) bool {
	return slices.ContainsFunc(d.Queries(), func(q Query) bool { return q.Name == name })
}

func (d *DNS) serve(w dns.ResponseWriter, request *dns.Msg) {
	overTCP := w.LocalAddr().Network() == "tcp"
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable, reply.Compress = true, true
	reply.Answer, reply.Rcode = d.answer(request.Question[0], overTCP)
	size := dns.MinMsgSize
	if option := request.IsEdns0(); option != nil {
		size = int(option.UDPSize())
		reply.SetEdns0(option.UDPSize(), false)
	}
	if !overTCP {
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}

func (d *DNS) answer(question dns.Question, overTCP bool) (answer []dns.RR, rcode int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	name := dns.CanonicalName(question.Name)
	d.queries = append(d.queries, Query{strings.TrimSuffix(name, "."), question.Qtype, overTCP})
	for range maxAliases {
		records := d.records[name]
		if len(records) == 0 {
			return answer, dns.RcodeNameError
		}
		next := ""
		for _, record := range records {
			alias, isAlias := record.(*dns.CNAME)
			if isAlias && dns.CanonicalName(alias.Hdr.Name) == name {
				next = dns.CanonicalName(alias.Target)
			}
			if isAlias || record.Header().Rrtype == question.Qtype {
				answer = append(answer, dns.Copy(record)) // packing writes to a record
			}
		}
		if name = next; name == "" {
			return answer, dns.RcodeSuccess
		}
	}
	return nil, dns.RcodeServerFailure
}
