// Package registry asks the host's package managers where they fetch from, so
// that a preset follows the host's settings, a company's mirror included. It
// knows no registry's name and uses no network.
//
// This package is not promised to importers.
package registry

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/policy"
)

// A User is the one whose settings count.
type User struct {
	UID, GID uint32
	Home     string
}

// A manager is a package manager that papd can ask.
type manager struct {
	program string
	// variables holds the prefixes of the environment variables that affect it.
	variables []string
	ask       func(*inquiry) error
}

func managerOf(preset string) (manager, bool) {
	switch preset {
	case "npm":
		return manager{"npm", []string{"NPM_CONFIG_", "NODE_EXTRA_CA_CERTS", "VOLTA_"}, askNPM}, true
	case "pip":
		return manager{"python3", []string{"PIP_", "PYENV_", "REQUESTS_CA_BUNDLE"}, askPip}, true
	case "go":
		return manager{"go", []string{"GOENV", "GOROOT", "GOPROXY", "GOSUMDB", "GONO", "GOPRIVATE", "GOINSECURE"}, askGo}, true
	case "cargo":
		return manager{"cargo", []string{"CARGO_HOME", "CARGO_REGISTR", "CARGO_HTTP_CAINFO", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"}, askCargo}, true
	case "apt":
		return manager{"apt-get", []string{"APT_CONFIG"}, askAPT}, true
	}
	return manager{}, false
}

// Find returns the destinations that who's package manager uses, and the
// environment that makes it use them from an empty home directory. When the
// caller is root, the tool runs as who. The answer is cached until the tool,
// one of its files or its environment changes.
func Find(preset string, who User) (policy.Registry, error) {
	m, ok := managerOf(preset)
	if !ok {
		return policy.Registry{}, fmt.Errorf("%q is not a package manager's preset", preset)
	}
	q := newInquiry(m, who)
	if len(q.programs) == 0 {
		return policy.Registry{}, fmt.Errorf("%s is not installed (it is not in PATH, outside the working directory); install it, or list the registry as a destination", m.program)
	}
	cache := cacheFor(preset, q)
	if found, ok := cache.load(); ok {
		return found, nil
	}
	q.files = slices.Clone(q.programs)
	q.pass("SSL_CERT_FILE", "SSL_CERT_DIR")
	if err := m.ask(q); err != nil {
		return policy.Registry{}, err
	}
	slices.Sort(q.found.To)
	q.found.To = slices.Compact(q.found.To)
	cache.store(q)
	return q.found, nil
}

// allow adds the destination of a registry's URL, and returns the URL without
// its user and password. What is not on the network, such as a directory or
// Go's "direct", needs no destination.
func (q *inquiry) allow(address string) (string, error) {
	if !strings.Contains(address, "://") {
		return address, nil
	}
	u, err := url.Parse(address)
	if err != nil { // its text would show the password
		return "", fmt.Errorf("%s is set to use a registry whose URL is malformed; correct its settings", q.name)
	}
	u.User = nil
	scheme := u.Scheme[strings.LastIndexByte(u.Scheme, '+')+1:] // as in sparse+https
	port, known := map[string]string{"https": "443", "http": "80", "ssh": "22", "git": "9418"}[scheme]
	if !known {
		return u.String(), nil
	}
	if u.Port() != "" {
		port = u.Port()
	}
	d, err := policy.DestinationOf(u.Hostname(), port, scheme == "https")
	if err != nil {
		return "", fmt.Errorf("%s's registry: %w", q.name, err)
	}
	if scheme == "http" && d.Scheme == policy.SchemeTCP { // a mirror's address is seldom its own alone
		d.Scheme = policy.SchemeHTTP
	}
	q.found.To = append(q.found.To, d.String())
	return u.String(), nil
}

// allowAndSet allows the URLs and lists them, with spaces, in the task's variable.
func (q *inquiry) allowAndSet(variable string, addresses ...string) error {
	clean := make([]string, len(addresses))
	for i, address := range addresses {
		var err error
		if clean[i], err = q.allow(address); err != nil {
			return err
		}
	}
	q.set(variable, strings.Join(clean, " "))
	return nil
}

// set gives the task a variable, unless value is empty.
func (q *inquiry) set(variable, value string) {
	if value != "" {
		q.found.Env[variable] = value
	}
}

// pass gives the task variables that the tool has here.
func (q *inquiry) pass(variables ...string) {
	for _, variable := range variables {
		q.set(variable, q.env[variable])
	}
}
