// Package config reads the daemon's configuration file.
//
// This package is not promised to importers.
package config

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/resolver"
	"github.com/papd/papd/pkg/strictyaml"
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
	later := []string{"trust_roots", "proxy", "servers", "credentials"}
	keys := document.Root().Fields(append(later, "version", "socket", "state_dir", "policy_dir", "cgroup", "metrics", "dns", "adhoc")...)
	for _, key := range later {
		if keys[key].Present() {
			keys[key].Errorf("not supported by this version of papd; remove it")
		}
	}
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
