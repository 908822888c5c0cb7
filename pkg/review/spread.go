package review

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/policy"
)

// maxListed is how many destinations may take the place of a wildcard or a range.
const maxListed = 16

// A spread is the part of a wildcard or a range that was used.
type spread struct {
	// hosts and ports have one more than maxListed if there were too many.
	hosts map[host]*tally
	ports map[uint16]bool

	// These hold all, however many there were.
	domain    string
	deep      bool // a name is more than one label below domain
	prefix    netip.Prefix
	portRange policy.PortRange
}

type host struct {
	name   string
	prefix netip.Prefix
}

// cover takes in a connection that d matches, or with no port a lookup. It returns
// the host's tally, if it has one.
func (d *destination) cover(c policy.Connection) []*tally {
	if d.IsSingle() {
		return nil
	}
	if d.spread == nil {
		d.spread = &spread{hosts: map[host]*tally{}, ports: map[uint16]bool{}}
	}
	s, h := d.spread, host{prefix: d.Prefix}
	if d.Name != "" {
		h.name = c.Name
		s.coverName(c.Name)
	} else if !d.Prefix.IsSingleIP() {
		h.prefix = netip.PrefixFrom(c.Address.Unmap(), c.Address.Unmap().BitLen())
		s.coverAddress(h.prefix)
	}
	if c.Port != 0 {
		s.coverPort(c.Port)
	}
	if s.hosts[h] == nil && len(s.hosts) > maxListed {
		return nil
	} else if s.hosts[h] == nil {
		s.hosts[h] = &tally{}
	}
	return []*tally{s.hosts[h]}
}

func (s *spread) coverName(name string) {
	_, parent, _ := strings.Cut(name, ".")
	if len(s.hosts) == 0 {
		s.domain = parent
	}
	s.deep = s.deep || parent != s.domain
	for s.domain != "" && !strings.HasSuffix(name, "."+s.domain) {
		_, s.domain, _ = strings.Cut(s.domain, ".")
	}
}

func (s *spread) coverAddress(single netip.Prefix) {
	if !s.prefix.IsValid() {
		s.prefix = single
	}
	for s.prefix.Bits() > 0 && !s.prefix.Contains(single.Addr()) {
		s.prefix = netip.PrefixFrom(s.prefix.Addr(), s.prefix.Bits()-1).Masked()
	}
}

func (s *spread) coverPort(number uint16) {
	if len(s.ports) == 0 {
		s.portRange.First = number
	}
	s.portRange = policy.PortRange{First: min(s.portRange.First, number), Last: max(s.portRange.Last, number)}
	if len(s.ports) <= maxListed {
		s.ports[number] = true
	}
}

// narrowed returns what opens all that was used of d: a list if that is short, and else
// the closest wildcard or range. It is nil if d is as narrow as that.
func (d *destination) narrowed() (list []string) {
	s := d.spread
	hosts, ports := slices.Collect(maps.Keys(s.hosts)), []policy.PortRange{s.portRange}
	if len(hosts) > maxListed {
		hosts = []host{d.closest()}
	}
	if size := int(s.portRange.Last-s.portRange.First) + 1; len(hosts)*len(s.ports) <= maxListed && len(s.ports) < size {
		ports = nil
		for number := range s.ports {
			ports = append(ports, policy.PortRange{First: number, Last: number})
		}
	}
	if d.Name == "" && len(hosts) == 1<<min(hosts[0].prefix.Addr().BitLen()-s.prefix.Bits(), maxListed) {
		hosts = []host{{prefix: s.prefix}} // they fill it
	}
	for _, h := range hosts {
		for _, numbers := range ports {
			// A task chose the name, within the wildcard.
			part, err := policy.ParseDestination(policy.Destination{Scheme: d.Scheme, Name: h.name, Prefix: h.prefix, Ports: numbers}.String())
			if err != nil || part.String() == d.String() {
				return nil
			}
			list = append(list, part.String())
		}
	}
	slices.Sort(list)
	return list
}

func (d *destination) closest() host {
	switch s := d.spread; {
	case d.Name == "":
		return host{prefix: s.prefix}
	case !strings.HasPrefix(d.Name, "**."):
		return host{name: d.Name}
	case s.deep:
		return host{name: "**." + s.domain}
	default:
		return host{name: "*." + s.domain}
	}
}

// rareHosts counts the listed hosts that only one run used.
func (s *spread) rareHosts() (n int) {
	for _, t := range s.hosts {
		if t.total() == 1 && len(s.hosts) <= maxListed {
			n++
		}
	}
	return n
}
