package kernel

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/reference"
)

func TestKernelExplainAndReferenceAgree(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": fmt.Sprint(rounds(1000)), "rapid.nofailfile": "true"} {
		if setting := flag.Lookup(name); setting.Value.String() == setting.DefValue {
			check(t, flag.Set(name, value))
		}
	}
	b := newBench(t)
	servers := map[string]*lab.Server{}
	for _, address := range reference.Addresses() {
		check(t, b.World.Do(func() error {
			prefix := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(address.BitLen(), address.BitLen())}
			return netlink.AddrReplace(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}, &netlink.Addr{IPNet: prefix, Flags: unix.IFA_F_NODAD})
		}))
		for _, port := range reference.Ports() {
			at := netip.AddrPortFrom(address, port).String()
			servers["tcp"+at], servers["udp"+at] = b.Serve(b.World, at, lab.Discard), b.UDP(at)
		}
	}

	seen := map[event.Reason]int{}
	rapid.Check(t, func(rt *rapid.T) {
		p := reference.Policies().Draw(rt, "policy")
		c, labels := p.Connections().Draw(rt, "connection"), p.LabelSets().Draw(rt, "labels")
		want := p.Judge(c, p.Live(labels))
		template, err := policy.Parse(p.Source(), nil)
		check(rt, err)
		equal(rt, "explain", template.Explain(c, template.Ratchet.State(labels).Live).Reason, want)

		k := b.start(rt, "%s", p)
		lookUp := func(name string, address netip.Addr) bool {
			b.DNS.SetTTL(name, 0, address.String())
			found, err := k.resolve(name, address.Is4())
			check(rt, err)
			return slices.Contains(found, address)
		}
		for _, earlier := range c.Resolved {
			equal(rt, "an earlier lookup", lookUp(earlier.Name, earlier.Address), p.Resolve(earlier.Name, earlier.Address, p.Live(nil)) == event.Granted)
		}
		for _, label := range labels {
			k.ratchet(label)
		}
		at := netip.AddrPortFrom(c.Address, c.Port)
		server, marker := servers[c.Protocol.String()+at.String()], "task "+k.id
		last := time.Now()
		passed := (c.Name == "" || lookUp(c.Name, c.Address)) && attempt(k, c, marker) == nil
		equal(rt, "it got through", passed, want == event.Granted)
		if passed {
			server.WaitText(marker)
		} else {
			equal(rt, "it arrived", server.Saw(marker), false)
		}

		var got event.Reason
		check(rt, b.api.Log(rt.Context(), client.LogQuery{Task: k.id}, func(line []byte) error {
			var e event.Event
			err := json.Unmarshal(line, &e)
			if e.Component == event.Network || e.Component == event.DNS && e.Decision == event.Deny && !e.Time.Before(last) {
				got = e.Reason
			}
			return err
		}))
		equal(rt, "the logged reason", got, want)
		k.end()
		seen[want]++
	})
	t.Log(seen)
	if !testing.Short() && len(seen) < 10 {
		t.Errorf("the cases met too few reasons: %v", seen)
	}
}

// attempt sends the marker as c says, inside its hello if it has one.
func attempt(k *task, c policy.Connection, marker string) error {
	kind, data := unix.SOCK_STREAM, []byte(marker)
	if c.Protocol == policy.UDP {
		kind = unix.SOCK_DGRAM
	}
	if c.Hello.TLS {
		extensions := [][]byte{extension(21, data)}
		if c.Hello.ServerName != "" {
			extensions = append(extensions, serverName(c.Hello.ServerName))
		}
		if c.Hello.ECH {
			extensions = append(extensions, ech())
		}
		data = hello(extensions...)
	}
	s, err := k.dial(kind, netip.AddrPortFrom(c.Address, c.Port))
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.send(data, 0, nil); err != nil || kind == unix.SOCK_DGRAM {
		return err
	}
	return s.finish()
}
