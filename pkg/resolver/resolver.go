// Package resolver is the DNS service of tasks. A name that a task may not
// reach is refused without leaving the host. An allowed one is asked upstream
// in a query built afresh, and its addresses are given to the task's enforcer
// before the task sees them.
//
// This package is not promised to importers.
package resolver

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
)

// Config says where answers come from. The zero value uses the host's files.
type Config struct {
	// Upstreams are servers, as ADDRESS or ADDRESS:PORT, tried in turn.
	// They replace the nameservers of ResolvConf.
	Upstreams []string
	// ResolvConf and Hosts are read again when they change. A missing file
	// counts as an empty one.
	ResolvConf, Hosts string
}

// A Task decides and records the lookups of one task. Its methods are called
// concurrently, and must not call [Service.Close].
//
// Names are in lower case and in presentation form (odd bytes as \DDD), with no
// trailing dot. The root is ".".
type Task interface {
	// Admit says whether the task may resolve name. It is also asked about
	// names with their search domain removed, so it must change nothing.
	Admit(name string) event.Reason
	// StandIn returns the address that an admitted name has for this task without
	// being resolved, if it has one, or else why it can't have it now.
	StandIn(name string) (netip.Addr, event.Reason)
	// Learn is told an admitted name's addresses before every answer that has
	// some, and returns those that may be handed out, or why none may. It may
	// keep or change addrs, or return a stand-in. IPv4-mapped addresses are given as IPv4.
	Learn(name string, addrs []netip.Addr) ([]netip.Addr, event.Reason)
	// Record is called once for each well-formed query, localhost aside. It
	// comes before the reply, and so before whatever the program does next.
	Record(Lookup)
}

// A Lookup is one query and the decision on it.
type Lookup struct {
	Name   string // empty for a connection that was turned away unread
	Reason event.Reason
	From   netip.AddrPort
	TCP    bool
}

// A Resolver finds addresses for all tasks, through one cache.
type Resolver struct {
	upstreams             []string
	resolvPath, hostsPath string

	reloading sync.Mutex
	current   atomic.Pointer[settings]
	checked   atomic.Pointer[time.Time]
}

// New returns a resolver. It holds no descriptor or goroutine while idle.
func New(c Config) (*Resolver, error) {
	r := &Resolver{
		resolvPath: cmp.Or(c.ResolvConf, "/etc/resolv.conf"),
		hostsPath:  cmp.Or(c.Hosts, "/etc/hosts"),
	}
	for _, text := range c.Upstreams {
		server, ok := ParseServer(text)
		if !ok {
			return nil, fmt.Errorf("DNS upstream %q: write an address, such as 192.0.2.53 or [2001:db8::53]:53", text)
		}
		r.upstreams = append(r.upstreams, server)
	}
	s, err := r.load(&settings{})
	if err != nil {
		return nil, err
	}
	r.current.Store(s)
	r.checked.Store(new(time.Now()))
	return r, nil
}

// SearchDomains returns the host's search domains, in lower case and with no
// trailing dot.
func (r *Resolver) SearchDomains() []string {
	return slices.Clone(r.recentSettings(time.Now()).search)
}

// Addresses returns a name's addresses, IPv4 first: those that are known by the time ctx ends.
// They are all that it has unless a lookup failed or was still unanswered.
func (r *Resolver) Addresses(ctx context.Context, name string) (addrs []netip.Addr, all bool) {
	var found [2]answer
	var asking sync.WaitGroup
	for i, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
		if isLocalhost(name) {
			found[i] = loopback(qtype)
		} else if a, ok := r.known(question{name, qtype}, time.Now()); ok {
			found[i] = a
		} else {
			asking.Go(func() { found[i] = r.resolve(question{name, qtype}, ctx.Done()) })
		}
	}
	asking.Wait()
	failed := slices.ContainsFunc(found[:], func(a answer) bool { return a.rcode != dns.RcodeSuccess && a.rcode != dns.RcodeNameError })
	return slices.Concat(found[0].addrs, found[1].addrs), !failed
}

// A question asks for one name's A or AAAA records.
type question struct {
	name  string
	qtype uint16
}

// An answer is shared between tasks, and never changed.
type answer struct {
	rcode   int
	addrs   []netip.Addr
	expires time.Time
}

// known returns the answer to q if it needs no upstream.
func (r *Resolver) known(q question, now time.Time) (answer, bool) {
	if a, ok := r.recentSettings(now).known(q, now); ok && a.rcode == dns.RcodeSuccess {
		return a, true
	}
	// Someone may have just added the name to the hosts file.
	return r.latestSettings().known(q, now)
}

// resolve waits for an upstream's answer to q, or until cancel is closed.
func (r *Resolver) resolve(q question, cancel <-chan struct{}) answer {
	s := r.current.Load()
	f := s.cache.join(q, func() answer { return fetch(s.upstreams, q) })
	select {
	case <-f.done:
	case <-cancel:
		return answer{rcode: dns.RcodeServerFailure}
	}
	if f.answer.rcode != dns.RcodeSuccess {
		if a, ok := r.latestSettings().known(q, time.Now()); ok {
			return a
		}
	}
	return f.answer
}
