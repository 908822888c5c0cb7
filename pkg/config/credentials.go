package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

func readCredentials(v strictyaml.Value) map[string]*upstream.Credential {
	var credentials map[string]*upstream.Credential
	for _, e := range v.Entries() {
		if credentials == nil {
			credentials = map[string]*upstream.Credential{}
		}
		f := e.Value.Fields("file", "systemd", "to", "header", "prefix", "user", "env", "token_url", "client_id", "scopes")
		c := &upstream.Credential{Name: e.Name, File: readPath(f["file"], ""), Header: "Authorization", Prefix: "Bearer "}
		if name, ok := f["systemd"].Text(); ok && (c.File != "" || strings.Contains(name, "/")) {
			f["systemd"].Errorf("give the name of a credential of papd.service, or else a \"file\"")
		} else if ok {
			c.File = filepath.Join(cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), "/run/credentials/papd.service"), name)
		}
		for host, at := range f["to"].Texts {
			if strings.ContainsAny(host, "/*") {
				at.Errorf("%s is not one host's name or address", strictyaml.Quote(host))
			} else if d, err := policy.ParseDestination(host); err == nil && d.Name != "" {
				host = d.Name
			}
			c.To = append(c.To, strings.ToLower(host))
		}
		if c.File == "" || !f["to"].Present() {
			e.Key.Errorf("%s needs \"file\" or \"systemd\", and under \"to\" the only hosts that it may be sent to", strictyaml.Quote(e.Name))
		}
		if header, ok := f["header"].Text(); ok && !strings.EqualFold(header, c.Header) {
			if c.Header, c.Prefix = header, ""; !httpguts.ValidHeaderFieldName(header) {
				f["header"].Errorf("%s is not the name of a header", strictyaml.Quote(header))
			}
		}
		if f["prefix"].Present() {
			c.Prefix = f["prefix"].Verbatim()
		}
		if c.User, _ = f["user"].Text(); c.User != "" && (f["prefix"].Present() || strings.Contains(c.User, ":")) {
			f["user"].Errorf("HTTP Basic takes a user with no colon, and no \"prefix\"")
		}
		c.Env, _ = f["env"].Text()
		c.ClientID, _ = f["client_id"].Text()
		for scope := range f["scopes"].Texts {
			c.Scopes = append(c.Scopes, scope)
		}
		var host string
		if c.TokenURL, host, c.TokenDestination = readURL(f["token_url"]); c.TokenURL != "" && !c.IsFor(host) {
			f["token_url"].Errorf("the secret would go to %s; add that to \"to\"", host)
		}
		if f["token_url"].Present() != f["client_id"].Present() {
			e.Key.Errorf("\"token_url\" and \"client_id\" go together")
		}
		credentials[strings.ToLower(e.Name)] = c
	}
	return credentials
}

func attachCredential(s *upstream.Server, v strictyaml.Value, credentials map[string]*upstream.Credential, hosts []string) {
	name, ok := v.Text()
	if !ok {
		return
	}
	c := credentials[strings.ToLower(name)]
	if s.Credential = c; c == nil {
		v.Errorf("no credential %s%s", strictyaml.Quote(name), strictyaml.Hint(name, slices.Sorted(maps.Keys(credentials))))
		return
	}
	for _, host := range hosts {
		if host != "" && !c.IsFor(host) {
			v.Errorf("this server could send %s to %s, which is not under its \"to\"", strictyaml.Quote(name), host)
		}
	}
	switch {
	case s.Command != nil && (c.Env == "" || c.TokenURL != ""):
		v.Errorf("a command gets a credential in the variable that its \"env\" names, and can't use \"token_url\"")
	case c.TokenURL != "":
		s.Egress = append(s.Egress, c.TokenDestination)
	}
}

// CredentialsOf returns the credentials that a template's destinations get, none of which
// may lie outside that credential's "to".
func (c *Config) CredentialsOf(t *policy.Template) (used []upstream.Credential, err error) {
	var mistakes strictyaml.Errors
	for _, capability := range t.Capabilities {
		name, credential := capability.Credential, c.Credentials[capability.Credential]
		for _, d := range capability.To {
			host, problem := d.Name, ""
			if host == "" {
				host = strings.TrimSuffix(d.Prefix.String(), fmt.Sprint("/", d.Prefix.Addr().BitLen()))
			}
			if name != "" && credential == nil {
				problem = "the configuration has no credential " + strictyaml.Quote(name) + strictyaml.Hint(name, slices.Sorted(maps.Keys(c.Credentials)))
			} else if name != "" && !credential.IsFor(host) {
				problem = fmt.Sprintf("this would send %s to %s, which is not under its \"to\"", strictyaml.Quote(name), host)
			}
			if problem != "" {
				mistakes = append(mistakes, strictyaml.Error{File: t.Source.File, Line: d.Line, Message: capability.Name + ": " + problem})
				break
			}
		}
	}
	if mistakes != nil {
		return nil, mistakes
	}
	for _, name := range t.Credentials() {
		if credential := c.Credentials[name]; credential != nil {
			used = append(used, *credential)
		}
	}
	return used, nil
}

// TokenDestination returns where a credential is exchanged for tokens, if it is.
func (c *Config) TokenDestination(name string) (d policy.Destination, ok bool) {
	if credential := c.Credentials[name]; credential != nil && credential.TokenURL != "" {
		d, _ = policy.ParseDestination(credential.TokenDestination) // which it was written from
		d.AllowPrivate = true
		return d, true
	}
	return d, false
}
