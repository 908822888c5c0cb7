package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// A Proxy is the corporate one, through which all TCP goes that it is not told to bypass.
type Proxy struct {
	URL    *url.URL // with a port, and no password
	Port   uint16
	Bypass *policy.Hosts
	// Credential may be nil. With no File, its secret is Password.
	Credential *upstream.Credential
	Password   string
}

func readProxy(v strictyaml.Value, credentials map[string]*upstream.Credential) *Proxy {
	if !v.Present() {
		return nil
	}
	f := v.Fields("url", "bypass", "credential")
	text, _ := f["url"].Text()
	u, err := url.Parse(text)
	var port uint64
	if err == nil {
		port, err = strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	}
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" { // its text may hold a password
		v.Errorf("expected a \"url\" such as \"http://proxy.example:3128\"")
		return nil
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	p := &Proxy{
		URL:  &url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(host, strconv.Itoa(int(port)))},
		Port: uint16(port), Bypass: policy.ReadHosts(f["bypass"]),
	}
	var server upstream.Server
	attachCredential(&server, f["credential"], credentials, []string{host})
	if p.Credential = server.Credential; u.User != nil && p.Credential != nil {
		f["credential"].Errorf("the URL has a user already; give one or the other")
	} else if u.User != nil {
		p.Credential = &upstream.Credential{Name: "in the proxy's URL", User: u.User.Username()}
		p.Password, _ = u.User.Password()
	}
	return p
}

// CheckClosed refuses a template with a rule that opens the proxy's port at one of
// hosts: through the proxy a task could reach anything.
func (p *Proxy) CheckClosed(t *policy.Template, hosts ...string) error {
	for _, host := range hosts {
		if d := t.RuleFor(host, p.Port); d != nil {
			return strictyaml.Errors{{
				File: cmp.Or(t.Source.File, "--allow"), Line: d.Line,
				Message: fmt.Sprintf("%s would let a task reach the proxy %s itself, and through it anything; papd uses the proxy for the task", d, p.URL.Host),
			}}
		}
	}
	return nil
}
