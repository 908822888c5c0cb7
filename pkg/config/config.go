// Package config reads the daemon's configuration file.
//
// This package is not promised to importers.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/resolver"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// DefaultFile is read when no other is named, if it exists.
const DefaultFile = "/etc/papd/papd.yaml"

// A Config is one instance's settings, with the defaults filled in.
type Config struct {
	File      string // empty if there was none
	Socket    string
	StateDir  string
	PolicyDir string
	Cgroup    string // below the cgroup v2 mount
	Metrics   string // empty for none
	Upstreams []string
	AdHoc     bool
	Log       Log
	Export    Export

	// Servers and Credentials are by their names, in lower case.
	Servers     map[string]upstream.Server
	Credentials map[string]*upstream.Credential
	TrustRoots  string
	Proxy       *Proxy // or nil
}

// HarnessDir holds the socket at which tasks reach their harnesses.
func (c *Config) HarnessDir() string { return c.Socket + ".harness" }

// Secrets lists the instance's files that no task or helper may see.
func (c *Config) Secrets() []string {
	paths := []string{c.StateDir, c.PolicyDir, c.Socket, c.File}
	for _, credential := range c.Credentials {
		paths = append(paths, credential.File)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// Check refuses a template that doesn't fit the configuration.
func (c *Config) Check(t *policy.Template) error {
	_, err := c.ServersOf(t)
	if err == nil {
		_, err = c.CredentialsOf(t)
	}
	if err == nil && c.Proxy != nil {
		err = c.Proxy.CheckClosed(t, c.Proxy.URL.Hostname())
	}
	return err
}

// ServersOf returns the servers that a template's rules name.
func (c *Config) ServersOf(t *policy.Template) (servers []upstream.Server, err error) {
	var mistakes strictyaml.Errors
	for _, rule := range t.Tools {
		server, known := c.Servers[rule.Server]
		if !known && rule.Server != "" {
			message := fmt.Sprintf("%s: the configuration has no server %s%s", rule.Name, strictyaml.Quote(rule.Server),
				strictyaml.Hint(rule.Server, slices.Sorted(maps.Keys(c.Servers))))
			mistakes = append(mistakes, strictyaml.Error{File: t.Source.File, Line: rule.Line, Message: message})
		} else if known && !rule.Deny && !slices.ContainsFunc(servers, func(s upstream.Server) bool { return s.Name == server.Name }) {
			servers = append(servers, server)
		}
	}
	if mistakes != nil {
		return nil, mistakes
	}
	return servers, nil
}

// ReadTrustRoots returns the certificates that are trusted beside the system's, in PEM.
func (c *Config) ReadTrustRoots() ([]byte, error) {
	if c.TrustRoots == "" {
		return nil, nil
	}
	return os.ReadFile(c.TrustRoots)
}

// LogDir is where the activity log's segments are.
func (c *Config) LogDir() string { return filepath.Join(c.StateDir, "log") }

// Load reads file, or DefaultFile if file is empty.
func Load(file string) (*Config, error) {
	path := cmp.Or(file, DefaultFile)
	text, err := strictyaml.ReadFile(path)
	if file == "" && errors.Is(err, fs.ErrNotExist) {
		return parse("", nil)
	} else if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	return parse(path, text)
}

func parse(file string, text []byte) (*Config, error) {
	document := strictyaml.Read(file, text)
	keys := document.Root().Fields("version", "socket", "state_dir", "policy_dir", "cgroup", "metrics", "dns", "adhoc",
		"servers", "credentials", "trust_roots", "proxy", "log", "export")
	if version, ok := keys["version"].Text(); ok && version != "1" {
		keys["version"].Errorf("this papd reads version 1, not %s", strictyaml.Quote(version))
	}

	c := &Config{
		File:      file,
		Socket:    readPath(keys["socket"], client.DefaultSocket),
		StateDir:  readPath(keys["state_dir"], "/var/lib/papd"),
		PolicyDir: readPath(keys["policy_dir"], "/etc/papd/policy"),
		Cgroup:    readCgroup(keys["cgroup"]),
		AdHoc:     !keys["adhoc"].Present() || keys["adhoc"].Bool(),
	}
	credentials := readCredentials(keys["credentials"])
	c.Servers, c.TrustRoots = readServers(keys["servers"], credentials), readPath(keys["trust_roots"], "")
	c.Log, c.Export = readLog(keys["log"]), readExport(keys["export"], credentials)
	c.Credentials, c.Proxy = credentials, readProxy(keys["proxy"], credentials)
	const maxSocketPath = 107
	if len(c.Socket) > maxSocketPath {
		keys["socket"].Errorf("a unix socket's path has at most %d bytes", maxSocketPath)
	}
	// Only one instance can have the usual port.
	if c.Socket == client.DefaultSocket {
		c.Metrics = "127.0.0.1:9737"
	}
	if address, ok := keys["metrics"].Text(); ok {
		_, port, _ := net.SplitHostPort(address)
		if _, err := strconv.ParseUint(port, 10, 16); strings.EqualFold(address, "off") {
			address = ""
		} else if err != nil {
			keys["metrics"].Errorf("%s is not ADDRESS:PORT, such as 127.0.0.1:9737, or off", strictyaml.Quote(address))
		}
		c.Metrics = address
	}
	for upstream, value := range keys["dns"].Fields("upstreams")["upstreams"].Texts {
		if _, ok := resolver.ParseServer(upstream); !ok {
			value.Errorf("%s is not an address, such as 192.0.2.53 or \"[2001:db8::53]:53\"", strictyaml.Quote(upstream))
		}
		c.Upstreams = append(c.Upstreams, upstream)
	}
	return c, document.Err()
}

func readPath(value strictyaml.Value, fallback string) string {
	path, ok := value.Text()
	if !ok {
		return fallback
	}
	if !filepath.IsAbs(path) {
		value.Errorf("%s is not an absolute path", strictyaml.Quote(path))
	}
	return filepath.Clean(path)
}

func readCgroup(value strictyaml.Value) string {
	path, ok := value.Text()
	if !ok {
		return cmp.Or(os.Getenv("PAPD_CGROUP"), "papd")
	}
	if filepath.Join("/", path) == "/" {
		value.Errorf("papd never takes the root cgroup; name one below it, such as papd")
	}
	return path
}
