package control

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// guardWait bounds the lookups that a task's start may wait for.
const guardWait = 2 * time.Second

// unmet returns the gates that are still shut for the task. It needs graph.mu.
func (t *task) unmet() ratchet.Bits {
	if len(t.template.Gates) == 0 {
		return 0
	}
	g := t.graph
	return t.template.Unmet(slices.DeleteFunc(slices.Clone(g.labels), func(label string) bool { return slices.Contains(g.unacknowledged, label) }))
}

// openGates lets the traffic go that waited for the acknowledged labels. It needs mu.
func (g *graph) openGates() {
	for _, member := range g.all() {
		member.kernel.OpenGates(member.unmet())
	}
}

// held makes the transitions for which the kernel holds some traffic. The kernel asks
// again with each packet, so a request that comes during another can be dropped.
func (t *task) held(gates ratchet.Bits, resource string) {
	if gates &^= ratchet.Bits(t.opening.Or(uint64(gates))); gates == 0 {
		return
	}
	go func() { // not on the goroutine that reads the kernel's records, which a transition needs
		defer t.opening.And(^uint64(gates))
		if t.daemon.begin() {
			defer t.daemon.working.Done()
			warn("open "+resource, t.meetFor(t.template.GateLabels(gates), resource))
		}
	}()
}

func (t *task) meetFor(labels []string, resource string) error {
	for _, label := range labels {
		if _, err := cmp.Or(t.helps, t).ratchet(meeting{Meeting: link.Meeting{Label: label, Evidence: "declared for " + resource}}); err != nil {
			return err
		}
	}
	return nil
}

// guardNames labels the addresses of the labelled names that the task could reach with no
// lookup. It fails if some of those addresses may be unknown.
func (t *task) guardNames() error {
	names := t.template.GuardedNames()
	if len(names) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), guardWait)
	defer cancel()
	failures := make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			addresses, all := t.daemon.resolver.Addresses(ctx, name)
			if !all {
				failures[i] = conflict("%s has a label and its port is also open by address, but DNS does not say where it is; mend that, or open the port only by name", name)
			}
			for _, address := range addresses {
				failures[i] = errors.Join(failures[i], t.kernel.Impose(address, t.template.GatesOf(name)...))
			}
		})
	}
	asking.Wait()
	return errors.Join(failures...)
}

// impose tells the kernel what it can't know from the template: where the host and
// the proxy are now, for a task that could reach them with no lookup.
func (t *task) impose(n *network) (err error) {
	d := t.daemon
	// In the host's own namespace the kernel sees that a packet doesn't leave. But a
	// tunnelled one has no route.
	if t.template.Observed != 0 && (n != d.networks.own || d.proxy != nil) {
		own, listErr := hostAddresses()
		for _, address := range own {
			err = errors.Join(err, t.kernel.Impose(address,
				policy.Grant{Protocol: policy.TCP, Ports: policy.AllPorts, Marks: policy.Unobserved},
				policy.Grant{Protocol: policy.UDP, Ports: policy.AllPorts, Marks: policy.Unobserved}))
		}
		err = errors.Join(err, listErr)
	}
	for _, address := range d.proxyAddresses() {
		port := policy.PortRange{First: d.config.Proxy.Port, Last: d.config.Proxy.Port}
		err = errors.Join(err, t.kernel.Impose(address, policy.Grant{Protocol: policy.TCP, Ports: port, Refusal: event.DenyRule}))
	}
	return err
}

// hostAddresses returns the daemon's own, with ::1 for all of loopback.
func hostAddresses() ([]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	own := []netip.Addr{netip.IPv6Loopback()}
	for _, each := range all {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil && !prefix.Addr().IsLoopback() {
			own = append(own, prefix.Addr())
		}
	}
	return own, err
}
