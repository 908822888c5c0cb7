package e2e

import (
	"embed"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

//go:embed testdata
var testdata embed.FS

// provide copies a file from testdata into the working directory.
func provide(t *testing.T, p *lab.Papd, name string) {
	t.Helper()
	text, err := testdata.ReadFile("testdata/" + name)
	lab.Check(t, err)
	p.WriteFile(lab.Root, name, string(text))
}

// A webClient is a script that prints the page of the site $1, at the address
// $2 if there is one. It trusts $CA.
type webClient struct{ source, build, script string }

var webClients = map[string]webClient{
	"curl":   {script: `curl -sSL --cacert $CA ${2:+--resolve $1:443:$2} https://$1/`},
	"git":    {script: `git -c http.sslCAInfo=$CA ${2:+-c http.curloptResolve=$1:443:$2} ls-remote https://$1/`},
	"Python": {source: "fetch.py", script: `/usr/bin/python3 fetch.py $CA https://$1/ $2`},
	"Node":   {source: "fetch.js", script: `NODE_EXTRA_CA_CERTS=$CA node fetch.js https://$1/ $2`},
	"Java":   {source: "Fetch.java", build: "javac Fetch.java", script: `java -XX:TieredStopAtLevel=1 Fetch $CA https://$1/ $2`},
}

// sites answers with a list of git references that names the site, which every
// client can print.
func sites(w http.ResponseWriter, r *http.Request) {
	switch r.Host {
	case "moved.site.test":
		http.Redirect(w, r, "https://elsewhere.test"+r.RequestURI, http.StatusFound)
	case "download.test":
		_, _ = fmt.Fprint(w, "the start of a long answer")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		_, _ = fmt.Fprintf(w, "%s\trefs/heads/from-%s\n", strings.Repeat("1", 40), r.Host)
	}
}

func TestRealProgramWebClients(t *testing.T) {
	t.Parallel()
	for name, client := range webClients {
		t.Run(name, client.test)
	}
}

func (c webClient) test(t *testing.T) {
	options := withTemplate(`
egress: {sites: {to: ["*.site.test", pinned.test]}, download: {to: download.test}}
ratchet: {restricted: {after: protected, keep: sites}}
`)
	options.Etc = maps.Clone(searchDomains)
	maps.Copy(options.Etc, namesInHosts)
	p := start(t, options)
	if c.source != "" {
		provide(t, p, c.source)
	}
	p.Program("sh", "-c", c.build).Must()
	for _, name := range []string{"plain.site.test", "moved.site.test", "three.cdn.test", "elsewhere.test", "unlisted.test", "evilsite.test"} {
		p.DNS.Set(name, "203.0.113.1")
	}
	p.DNS.Set("download.test", "203.0.113.2")
	p.DNS.Set("six.site.test", "2001:db8:1::6")
	p.DNS.Set("private.site.test", "10.9.0.1")
	p.DNS.Set("large.site.test", publicAddresses(400)[250:]...)
	p.DNS.SetRecords("alias.site.test", records(t, "alias.site.test. CNAME one.cdn.test.")...)
	p.DNS.SetRecords("one.cdn.test", records(t, "one.cdn.test. CNAME two.cdn.test.")...)
	p.DNS.SetRecords("two.cdn.test", records(t, "two.cdn.test. CNAME three.cdn.test.")...)
	web := p.HTTPS(":443", http.HandlerFunc(sites))

	probe := p.Probe("--template", "job")
	fetch := func(args ...string) lab.Result {
		return probe.Exec(append([]string{"env", "CA=" + p.CAFile, "sh", "-c", c.script, "sh"}, args...)...)
	}
	works := func(site string, address ...string) {
		t.Helper()
		result := fetch(append([]string{site}, address...)...)
		exits(t, result, 0)
		lab.Contains(t, result.Stdout, "from-"+site)
	}
	allowed := []string{"plain.site.test", "six.site.test", "alias.site.test", "large.site.test", "pinned.test"}
	for _, site := range allowed {
		works(site)
	}
	for _, site := range []string{"unlisted.test", "evilsite.test", "private.site.test", "moved.site.test"} {
		fails(t, fetch(site))
	}
	fails(t, fetch("neighbour.test", "203.0.113.1"))
	p.WaitEvent(probe.ID, "tls://neighbour.test:443", event.ServerName)
	fails(t, fetch("plain.site.test", "203.0.113.99"))
	p.WaitEvent(probe.ID, "tcp://203.0.113.99:443", event.Unlisted)

	download := make(chan lab.Result, 1)
	go func() { download <- fetch("download.test") }()
	lab.Eventually(t, "the download to start", func() bool {
		return slices.ContainsFunc(web.Requests(), func(request string) bool { return strings.HasPrefix(request, "download.test") })
	})
	lab.Equal(t, "connections closed", ratchet(t, p, probe.ID, "protected").Closed, 1)
	fails(t, <-download)
	works("plain.site.test", "203.0.113.1")

	sameSet(t, "server names", web.Names(), append(allowed, "moved.site.test", "download.test")...)
	for _, part := range []string{"unlisted", "evil", "elsewhere", "cluster"} {
		neverAsked(t, p, part)
	}
	report := probe.Exit().Stderr
	lab.Contains(t, report, "--allow elsewhere.test")
	lab.Lacks(t, report, "plain.site.test.cluster.test", "--allow download.test")
}

func TestRealProgramSameVerdictForEverySocket(t *testing.T) {
	p := start(t, lab.Options{})
	provide(t, p, "sockets.py")
	streams := p.TCP(":7")
	four, six := p.UDP("203.0.113.1:7"), p.UDP("[2001:db8:1::1]:7")
	otherFour, otherSix := p.UDP("203.0.113.2:7"), p.UDP("[2001:db8:1::2]:7")
	got := p.Must("run", "--allow", "tcp://"+four.Address, "--allow", "udp://"+four.Address,
		"--allow", "tcp://"+six.Address, "--allow", "udp://"+six.Address, "--", "/usr/bin/python3", "sockets.py",
		"203.0.113.2", "::ffff:203.0.113.2", "2001:db8:1::2", "203.0.113.1", "::ffff:203.0.113.1", "2001:db8:1::1")
	lab.Equal(t, "outcomes", got, strings.Repeat("EPERM\n", 9)+strings.Repeat("ping\n", 9))
	arrivals(t, streams, 3)
	arrivals(t, four, 4)
	arrivals(t, six, 2)
	arrivals(t, otherFour, 0)
	arrivals(t, otherSix, 0)
}

func TestRealProgramChromium(t *testing.T) {
	p := start(t, lab.Options{})
	provide(t, p, "page.html")
	p.DNS.Set("allowed.test", "203.0.113.1")
	p.DNS.Set("unlisted.test", "203.0.113.1")
	web := p.HTTPS(":443", nil)
	result := p.Command("run", "--allow", "browser", "--allow", "allowed.test", "--", "sh", "-c", `
		/usr/bin/python3 -m http.server --bind 127.0.0.1 3000 &
		curl -s --retry 100 --retry-delay 1 --retry-connrefused -o /dev/null http://127.0.0.1:3000/
		chromium --headless --disable-gpu --ignore-certificate-errors --dump-dom http://localhost:3000/page.html
	`).As(lab.Alice).Run()
	exits(t, result, 0, "--allow unlisted.test")
	lab.Contains(t, result.Stdout, "hello from allowed.test", "no way to unlisted.test")
	sameSet(t, "server names", web.Names(), "allowed.test")
	for _, query := range p.DNS.Queries() {
		lab.Equal(t, "a name asked upstream", query.Name, "allowed.test")
	}
}
