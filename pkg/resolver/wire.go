package resolver

import (
	"encoding/binary"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// A task's messages are read and written here without dns.Msg. Only the
// question and the size in an OPT record are looked at, which keeps the rest of
// a hostile message away from the record parsers, and a reply allocates nothing.

const (
	headerBytes = 12
	optBytes    = 11
	// maxDatagram bounds UDP messages in both directions.
	maxDatagram    = 4096
	advertisedSize = 1232

	flagResponse  = 1 << 15
	maskOpcode    = 0xf << 11
	flagTruncated = 1 << 9
	flagDesired   = 1 << 8
	flagAvailable = 1 << 7
)

// A query is what is kept of a task's message.
type query struct {
	question
	id, flags uint16
	spelling  []byte // the question section as sent; part of the message
	edns      bool
	size      int // of the largest reply that the client takes
	// fault is the response code for a query that can't be served, or zero.
	fault int
}

// parseQuery returns false for a message that gets no reply at all.
func parseQuery(msg []byte) (query, bool) {
	u16 := func(at int) uint16 { return binary.BigEndian.Uint16(msg[at:]) }
	if len(msg) < headerBytes || u16(2)&flagResponse != 0 {
		return query{}, false
	}
	q := query{id: u16(0), flags: u16(2), size: dns.MinMsgSize, fault: dns.RcodeFormatError}
	if q.flags&maskOpcode != 0 {
		q.fault = dns.RcodeRefused
		return q, true
	}
	// The question is echoed, so it may not point into the rest of the message.
	end := headerBytes
	for end < len(msg) && msg[end] != 0 && msg[end] < 64 {
		end += 1 + int(msg[end])
	}
	if u16(4) != 1 || u16(6) != 0 || u16(8) != 0 || end+5 > len(msg) || msg[end] != 0 {
		return q, true
	}
	name, end, err := dns.UnpackDomainName(msg, headerBytes)
	if err != nil {
		return q, true
	}
	q.question, q.spelling = question{canonical(name), u16(end)}, msg[headerBytes:end+4]
	class, opt := u16(end+2), end+4
	if u16(10) > 0 {
		if opt+optBytes > len(msg) {
			return q, true
		}
		q.edns = msg[opt] == 0 && u16(opt+1) == dns.TypeOPT
	}
	if q.edns {
		q.size = min(max(int(u16(opt+3)), dns.MinMsgSize), maxDatagram)
	}
	switch {
	case q.edns && msg[opt+6] != 0:
		q.fault = dns.RcodeBadVers
	case class != dns.ClassINET:
		q.fault = dns.RcodeRefused
	default:
		q.fault = 0
	}
	return q, true
}

// appendReply appends the reply to q, with as many of addrs as fit its size.
func (q *query) appendReply(b []byte, rcode int, addrs []netip.Addr, ttl uint32) []byte {
	put := func(words ...uint16) {
		for _, w := range words {
			b = binary.BigEndian.AppendUint16(b, w)
		}
	}
	const recordBytes, questionName = 12, 0xc000 | headerBytes
	addrBytes, questions, options := 16, min(len(q.spelling), 1), 0
	if q.qtype == dns.TypeA {
		addrBytes = 4
	}
	if q.edns {
		options = 1
	}
	flags := flagResponse | flagAvailable | q.flags&(maskOpcode|flagDesired) | uint16(rcode&0xf)
	if fit := (q.size - headerBytes - len(q.spelling) - options*optBytes) / (recordBytes + addrBytes); len(addrs) > fit {
		// A client that has no TCP makes do with the part that fits.
		addrs, flags = addrs[:fit], flags|flagTruncated
	}
	put(q.id, flags, uint16(questions), uint16(len(addrs)), 0, uint16(options))
	b = append(b, q.spelling...)
	for _, addr := range addrs {
		put(questionName, q.qtype, dns.ClassINET, uint16(ttl>>16), uint16(ttl), uint16(addrBytes))
		ip := addr.As16()
		b = append(b, ip[16-addrBytes:]...)
	}
	if q.edns {
		b = append(b, 0)
		put(dns.TypeOPT, advertisedSize, uint16(rcode>>4)<<8, 0, 0)
	}
	return b
}

// canonical spells a name as a [Task] sees it.
func canonical(name string) string {
	if name == "." {
		return name
	}
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

// cutDomain returns the labels of name that come before domain.
func cutDomain(name, domain string) (string, bool) {
	rest, inside := strings.CutSuffix(name, domain)
	rest, dotted := strings.CutSuffix(rest, ".")
	escaped := (len(rest)-len(strings.TrimRight(rest, `\`)))%2 == 1
	return rest, inside && dotted && !escaped
}

func isLocalhost(name string) bool {
	_, below := cutDomain(name, "localhost")
	return below || name == "localhost"
}
