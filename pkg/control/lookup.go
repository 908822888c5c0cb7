package control

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/resolver"
)

// A service is a task's DNS, in one network namespace.
type service struct {
	task    *task
	network *network
	dns     *resolver.Service
}

// serveIn gives the task its DNS in a namespace, and watches its sockets there.
func (t *task) serveIn(n *network) error {
	if err := t.impose(n); err != nil {
		return err
	}
	// Keeping the port keeps resolvers' connected sockets working.
	socket, err := n.listenUDP(t.kernel.DNSPort())
	if err != nil {
		return err
	}
	if err := t.kernel.Redirect(socket, n.listener); err != nil {
		_ = socket.Close()
		return err
	}
	s := &service{task: t, network: n}
	s.dns = t.daemon.resolver.Serve(socket, s)
	t.served.Store(s)
	t.kernel.Watch(n.destroyer, t.decided)
	return nil
}

// stopServing stops all that works for the task of its own accord.
func (t *task) stopServing() {
	if t.stopWatch != nil {
		t.stopWatch()
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	if s := t.served.Load(); s != nil {
		s.dns.Close()
	}
}

// Admit implements resolver.Task.
func (s *service) Admit(name string) event.Reason {
	if s.task.kernel.Remaining() <= 0 {
		return event.Expired
	}
	_, reason := s.task.template.Lookup(name, s.task.kernel.Live())
	return reason
}

// StandIn implements resolver.Task. A name needs no real address if none of its
// traffic goes straight there, and then shares none with a name whose traffic does.
func (s *service) StandIn(name string) (netip.Addr, event.Reason) {
	t := s.task
	if address, has := t.kernel.StandIn(name); has {
		return address, event.Granted
	} else if t.daemon.proxy == nil && !t.template.Mediates() {
		return netip.Addr{}, event.Granted
	}
	grants, _ := t.template.Grants(name, policy.AnyPublic, false)
	for _, g := range grants {
		direct := g.Marks&policy.Mediated == 0 && !t.daemon.tunnelsTo(name)
		if opens := g.Address | g.Name; g.Protocol == policy.TCP && opens != 0 && direct || g.Protocol == policy.UDP && opens&^t.template.Observed != 0 {
			return netip.Addr{}, event.Granted
		}
	}
	address, err := t.kernel.LearnStandIn(name, grants)
	if err != nil {
		return netip.Addr{}, event.Limit
	}
	return address, event.Granted
}

func (d *Daemon) tunnelsTo(name string) bool {
	return d.proxy != nil && !d.config.Proxy.Bypass.HasWhole(name)
}

// Learn implements resolver.Task.
func (s *service) Learn(name string, addresses []netip.Addr) ([]netip.Addr, event.Reason) {
	var refusal event.Reason
	addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool {
		reason := s.open(name, address)
		if reason != event.Granted && refusal != event.Limit {
			refusal = reason
		}
		return reason != event.Granted
	})
	if standIn, has := s.task.kernel.StandIn(name); has {
		return []netip.Addr{standIn}, event.Granted
	} else if len(addresses) == 0 {
		return nil, refusal
	}
	return addresses, event.Granted
}

func (s *service) open(name string, address netip.Addr) event.Reason {
	t := s.task
	if t.kernel.Knows(name, address) {
		return event.Granted
	}
	host := t.daemon.networks.own
	own := host.hasAddress(address) || s.network != host && s.network.hasAddress(address)
	grants, reason := t.template.Grants(name, address, own)
	if reason != event.Granted {
		return reason
	}
	for i := 0; i < len(grants) && t.daemon.proxy != nil && !t.daemon.tunnelsTo(name); i++ {
		grants[i].Marks |= policy.Direct
	}
	err := t.kernel.Learn(name, address, grants)
	if errors.Is(err, egress.ErrShared) {
		_, err = t.kernel.LearnStandIn(name, grants)
	}
	if err != nil {
		return event.Limit
	}
	return event.Granted
}

// Record implements resolver.Task.
func (s *service) Record(lookup resolver.Lookup) {
	t := s.task
	e := t.event(event.DNS, event.Resolve, lookup.Name, lookup.Reason, t.version())
	bits, _ := t.template.Lookup(lookup.Name, t.kernel.Live())
	protocol := policy.UDP
	if lookup.TCP {
		protocol = policy.TCP
	}
	e.Host, e.Capability, e.Process = lookup.Name, t.capability(bits), t.kernel.Caller(protocol, lookup.From).Process
	if lookup.Reason != event.Granted {
		t.kernel.Count(lookup.Reason)
	}
	t.record(e)
}
