package resolver

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	recheckInterval = time.Second
	// timestampGrain is how long a file can go on changing under one mtime.
	timestampGrain = 20 * time.Millisecond
)

// settings is what the host's files said at one moment. It is never changed.
type settings struct {
	upstreams []string
	search    []string
	hosts     map[question][]netip.Addr
	cache     *cache // of these upstreams' answers

	resolvStamp, hostsStamp stamp
}

func (s *settings) known(q question, now time.Time) (answer, bool) {
	if addrs, ok := s.hosts[q]; ok {
		return answer{addrs: addrs}, true
	}
	return s.cache.get(q, now)
}

// recentSettings is at most recheckInterval behind the files.
func (r *Resolver) recentSettings(now time.Time) *settings {
	if now.Sub(*r.checked.Load()) < recheckInterval {
		return r.current.Load()
	}
	return r.latestSettings()
}

// latestSettings looks at the files now. If they can't be read, what they last
// said still holds.
func (r *Resolver) latestSettings() *settings {
	r.checked.Store(new(time.Now()))
	s := r.current.Load()
	if s.resolvStamp.matches(r.resolvPath) && s.hostsStamp.matches(r.hostsPath) {
		return s
	}
	r.reloading.Lock()
	defer r.reloading.Unlock()
	if next, err := r.load(r.current.Load()); err == nil {
		r.current.Store(next)
	}
	return r.current.Load()
}

// load returns a copy of old in which the files that changed are read again.
func (r *Resolver) load(old *settings) (*settings, error) {
	s := *old
	if !s.resolvStamp.matches(r.resolvPath) {
		text, err := s.resolvStamp.read(r.resolvPath)
		if err != nil {
			return nil, err
		}
		s.upstreams, s.search = parseResolvConf(text)
		if len(r.upstreams) > 0 {
			s.upstreams = r.upstreams
		}
	}
	if !s.hostsStamp.matches(r.hostsPath) {
		text, err := s.hostsStamp.read(r.hostsPath)
		if err != nil {
			return nil, err
		}
		s.hosts = parseHosts(text)
	}
	if !slices.Equal(s.upstreams, old.upstreams) {
		s.cache = newCache()
	}
	return &s, nil
}

// A stamp identifies the version of a file that was read. The zero value
// matches none.
type stamp struct {
	info    fs.FileInfo // nil if the file was missing
	settled bool
}

func (s stamp) matches(path string) bool {
	info, _ := os.Stat(path)
	if info == nil || s.info == nil {
		return s.settled && info == s.info
	}
	return s.settled && os.SameFile(info, s.info) &&
		info.Size() == s.info.Size() && info.ModTime().Equal(s.info.ModTime())
}

func (s *stamp) read(path string) (string, error) {
	s.info, _ = os.Stat(path)
	s.settled = s.info == nil || time.Since(s.info.ModTime()).Abs() > timestampGrain
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("reading the host's DNS settings: %w", err)
	}
	return strings.ToValidUTF8(strings.TrimPrefix(string(text), "\ufeff"), "?"), nil
}

// directives calls each with the first word and the other words of every line
// that has both.
func directives(text string, each func(first string, rest []string)) {
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		if words := strings.Fields(line); len(words) > 1 {
			each(words[0], words[1:])
		}
	}
}

func parseResolvConf(text string) (servers, search []string) {
	directives(text, func(keyword string, values []string) {
		switch strings.ToLower(keyword) {
		case "nameserver":
			if server, ok := ParseServer(values[0]); ok {
				servers = append(servers, server)
			}
		case "search", "domain":
			search = nil
			for _, domain := range values {
				if domain != "." {
					search = append(search, canonical(domain))
				}
			}
		}
	})
	if len(servers) == 0 {
		servers = []string{"127.0.0.1:53"} // as resolv.conf(5) has it
	}
	return servers, search
}

// ParseServer reads ADDRESS or ADDRESS:PORT, and returns the second form.
func ParseServer(text string) (string, bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr, 53).String(), true
	}
	server, err := netip.ParseAddrPort(text)
	return server.String(), err == nil && server.Port() != 0
}

// parseHosts gives each name an entry for both types, so that the file hides
// an upstream's addresses of either family.
func parseHosts(text string) map[question][]netip.Addr {
	hosts := map[question][]netip.Addr{}
	directives(text, func(address string, names []string) {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return
		}
		addr = addr.Unmap().WithZone("")
		own, other := dns.TypeA, dns.TypeAAAA
		if addr.Is6() {
			own, other = other, own
		}
		for _, name := range names {
			name = canonical(name)
			hosts[question{name, own}] = appendAddr(hosts[question{name, own}], addr)
			if _, ok := hosts[question{name, other}]; !ok {
				hosts[question{name, other}] = nil
			}
		}
	})
	return hosts
}
