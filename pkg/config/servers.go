package config

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

type fields = map[string]strictyaml.Value

// serverKeys holds the keys of each sort of server, under the one that marks it.
var serverKeys = map[string][]string{
	"command": {"egress", "allow_private", "user", "dir", "write", "env"},
	"url":     {},
	"api":     {"tools"},
}

func readServers(v strictyaml.Value, credentials map[string]*upstream.Credential) map[string]upstream.Server {
	var servers map[string]upstream.Server
	for _, e := range v.Entries() {
		if servers == nil {
			servers = map[string]upstream.Server{}
		}
		s := readServer(e, credentials)
		servers[s.Name] = s
	}
	return servers
}

func readServer(e strictyaml.Entry, credentials map[string]*upstream.Credential) upstream.Server {
	s := upstream.Server{Name: strings.ToLower(e.Name), Timeout: upstream.DefaultTimeout, MaxResponse: upstream.DefaultMaxResponse}
	policy.CheckName(e.Name, e.Key)
	common := []string{"credential", "timeout", "max_response"}
	f := e.Value.Fields(slices.Concat(common, []string{"command", "url", "api", "tools"}, serverKeys["command"])...)
	sorts := slices.DeleteFunc([]string{"command", "url", "api"}, func(key string) bool { return !f[key].Present() })
	if len(sorts) != 1 {
		e.Key.Errorf("%s needs one of \"command\" and \"url\", for MCP, and \"api\", for plain HTTP", strictyaml.Quote(e.Name))
		return s
	}
	for key, value := range f {
		if key != sorts[0] && !slices.Contains(common, key) && !slices.Contains(serverKeys[sorts[0]], key) {
			value.Errorf("a server with %q can't have this key", sorts[0])
		}
	}
	if text, ok := f["timeout"].Text(); ok {
		if s.Timeout, _ = time.ParseDuration(text); s.Timeout <= 0 {
			f["timeout"].Errorf("%s is not a duration such as 30s or 5m", strictyaml.Quote(text))
		}
	}
	if text, ok := f["max_response"].Text(); ok {
		if s.MaxResponse = int(policy.ParseSize(text, f["max_response"])); s.MaxResponse > 1<<30 {
			f["max_response"].Errorf("past the limit of 1G")
		}
	}

	var hosts []string // that a credential could reach
	if sorts[0] == "command" {
		hosts = readCommand(&s, f)
	} else {
		address, host, destination := readURL(f[sorts[0]])
		hosts, s.Egress, s.AllowPrivate = []string{host}, []string{destination}, true
		if s.URL = address; sorts[0] == "api" {
			s.URL, s.API, s.Endpoints = "", address, readEndpoints(f["tools"], e.Key)
		}
	}
	attachCredential(&s, f["credential"], credentials, hosts)
	return s
}

func readCommand(s *upstream.Server, f fields) (hosts []string) {
	for word := range f["command"].Texts {
		s.Command = append(s.Command, word)
	}
	if len(s.Command) == 0 || len(s.Command) == 1 && strings.Contains(s.Command[0], " ") && f["command"].IsScalar() {
		f["command"].Errorf("give the program and its arguments as a list, as in [/usr/bin/ledger-mcp, --read-only]")
	}
	for text, at := range f["egress"].Texts {
		d, err := policy.ParseDestination(text)
		if err != nil {
			at.Errorf("%v", err)
		} else if d.Scheme == policy.SchemeHTTP {
			d.Scheme = policy.SchemeTCP
			at.Errorf("papd does not see a server's requests; write %s", d)
		} else if !strings.ContainsAny(text, ".:") {
			at.Errorf("presets don't work here; name destinations, or for a host of that name write https://%s", text)
		}
		s.Egress, hosts = append(s.Egress, text), append(hosts, cmp.Or(d.Name, d.Prefix.Addr().String()))
		if d.Name == "" && !d.Prefix.IsSingleIP() {
			hosts[len(hosts)-1] = d.Prefix.String()
		} else if d.Scheme == policy.SchemeHost {
			hosts[len(hosts)-1] = "localhost"
		}
	}
	s.AllowPrivate, s.Dir = f["allow_private"].Bool(), readPath(f["dir"], "/")
	s.User, _ = f["user"].Text()
	for _, path := range f["write"].List() {
		s.Write = append(s.Write, readPath(path, ""))
	}
	s.Env = map[string]string{}
	for _, variable := range f["env"].Entries() {
		s.Env[variable.Name], _ = variable.Value.Text()
	}
	return hosts
}

// readURL returns a URL, its host, and the destination that reaches it.
func readURL(v strictyaml.Value) (address, host, destination string) {
	address, ok := v.Text()
	if !ok {
		return "", "", ""
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		v.Errorf("expected an http:// or https:// URL, with no password in it; see \"credential\"")
		return "", "", ""
	}
	d, err := policy.DestinationOf(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), u.Scheme == "https")
	if err != nil {
		v.Errorf("%v", err)
	}
	return address, cmp.Or(d.Name, strings.ToLower(u.Hostname())), d.String()
}

var placeholder = regexp.MustCompile(`\{([^{}]*)\}`)

func readEndpoints(v, server strictyaml.Value) (endpoints []upstream.Endpoint) {
	for _, e := range v.Entries() {
		f := e.Value.Fields("method", "path", "description", "args")
		endpoint := upstream.Endpoint{Name: e.Name, Method: http.MethodGet}
		endpoint.Description, _ = f["description"].Text()
		if text, ok := f["method"].Text(); ok {
			methods := []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
			if endpoint.Method = strings.ToUpper(text); !slices.Contains(methods, endpoint.Method) {
				f["method"].Errorf("no method %s%s", strictyaml.Quote(text), strictyaml.Hint(text, methods))
			}
		}
		for _, arg := range f["args"].Entries() {
			text, _ := arg.Value.Text()
			kind, optional := strings.CutPrefix(strings.ToLower(text), "optional ")
			if !slices.Contains(upstream.Types, kind) {
				arg.Key.Errorf("no type %s%s", strictyaml.Quote(text), strictyaml.Hint(kind, upstream.Types))
			}
			endpoint.Args = append(endpoint.Args, upstream.Parameter{Name: arg.Name, Type: kind, Optional: optional})
		}
		if endpoint.Path, _ = f["path"].Text(); !strings.HasPrefix(endpoint.Path, "/") || strings.ContainsAny(endpoint.Path, "?# ") {
			e.Key.Errorf("%s needs a \"path\" that starts with / and has no query", strictyaml.Quote(e.Name))
		}
		for _, place := range placeholder.FindAllStringSubmatch(endpoint.Path, -1) {
			if !slices.ContainsFunc(endpoint.Args, func(p upstream.Parameter) bool { return p.Name == place[1] && !p.Optional }) {
				f["path"].Errorf("%s must be under \"args\", and not optional", strictyaml.Quote(place[1]))
			}
		}
		endpoints = append(endpoints, endpoint)
	}
	if len(endpoints) == 0 {
		server.Errorf("an API needs \"tools\", as in {status: {method: GET, path: /status}}")
	}
	return endpoints
}
