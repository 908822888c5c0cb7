package config

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/export"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// Export lists where events are sent.
type Export []Receiver

// A Receiver is one entry under "export".
type Receiver struct {
	export.Receiver
	Credential *upstream.Credential // or nil
}

const maxReceivers = 16

func readExport(v strictyaml.Value, credentials map[string]*upstream.Credential) (receivers Export) {
	for _, e := range v.Entries() {
		if len(receivers) == maxReceivers {
			e.Key.Errorf("past the limit of %d receivers", maxReceivers)
			break
		}
		receivers = append(receivers, readReceiver(e, credentials))
	}
	return receivers
}

func readReceiver(e strictyaml.Entry, credentials map[string]*upstream.Credential) (r Receiver) {
	policy.CheckName(e.Name, e.Key)
	var f fields
	if e.Value.IsMapping() {
		f = e.Value.Fields("url", "credential", "body", "compression")
	}
	if !f["url"].Present() {
		e.Key.Errorf("a receiver needs a name and a \"url\", as in export: {siem: {url: \"https://collector.example:4318\"}}")
		return r
	}
	r.Name = strings.ToLower(e.Name)
	r.OCSF = readChoice(f["body"], "papd", "ocsf") == "ocsf"
	r.Plain = readChoice(f["compression"], "gzip", "none") == "none"

	address, host, _ := readURL(f["url"])
	u, _ := url.Parse(address) // as readURL did
	if u.Path == "" || u.Path == "/" {
		u.Path = "/v1/logs"
	}
	var server upstream.Server
	attachCredential(&server, f["credential"], credentials, []string{host})
	r.URL, r.Credential = u.String(), server.Credential
	if ip, _ := netip.ParseAddr(host); r.Credential != nil && u.Scheme == "http" && host != "localhost" && !ip.IsLoopback() {
		f["url"].Errorf("the credential would cross the network in the clear; use https://")
	}
	return r
}

// readChoice returns one of choices, by default the first.
func readChoice(v strictyaml.Value, choices ...string) string {
	text, ok := v.Text()
	if !ok {
		return choices[0]
	}
	if !slices.Contains(choices, strings.ToLower(text)) {
		v.Errorf("expected %s, found %s", strings.Join(choices, " or "), strictyaml.Quote(text))
	}
	return strings.ToLower(text)
}
