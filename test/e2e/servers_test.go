package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// relay records, at the world's public port, what goes to a real server on the
// world's loopback.
func relay(t *testing.T, p *lab.Papd, public, private string) *lab.Server {
	return p.Serve(p.World, public, func(client net.Conn) {
		server, err := p.World.DialContext(t.Context(), "tcp", private)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	})
}

// serveSSH lets the key that it leaves in Alice's ./key log in as Bob.
func serveSSH(t *testing.T, p *lab.Papd) *lab.Server {
	p.Program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/home/bob/host_key").As(lab.Bob).Must()
	p.Program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key").As(lab.Alice).Must()
	p.WriteFile(lab.Alice, "known_hosts", "* "+p.ReadFile("/home/bob/host_key.pub"))
	p.Program("/usr/sbin/sshd", "-De", "-f", "/dev/null", "-h", "/home/bob/host_key", "-o", "ListenAddress=127.0.0.1:2222",
		"-o", "PidFile=none", "-o", "StrictModes=no", "-o", "AuthorizedKeysFile="+p.Path("key.pub"),
	).As(lab.Bob).InWorld().Start().WaitOutput("Server listening")
	return relay(t, p, ":22", "127.0.0.1:2222")
}

const ssh = "ssh -o BatchMode=yes -o UserKnownHostsFile=known_hosts -l bob"

func TestRealProgramSSH(t *testing.T) {
	p := start(t, withTemplate(allowing("tcp://shell.test:22")+"\nsockets: [/home/alice/agent.sock]"))
	server := serveSSH(t, p)
	p.DNS.Set("shell.test", "203.0.113.1")
	p.DNS.Set("other.test", "203.0.113.2")
	p.Program("ssh-agent", "-D", "-a", "/home/alice/agent.sock").As(lab.Alice).Start().WaitOutput("SSH_AUTH_SOCK")
	const agent = "SSH_AUTH_SOCK=/home/alice/agent.sock"
	p.Program("ssh-add", "key").As(lab.Alice).With(agent).Must()

	probe := p.ProbeCommand("--template", "job", "--env", "SSH_AUTH_SOCK").As(lab.Alice).With(agent).Probe()
	login := func(host string) lab.Result { return probe.Exec(strings.Fields(ssh + " " + host + " id -un")...) }
	fails(t, login("other.test"))
	fails(t, login("203.0.113.2"), "not permitted")
	lab.Equal(t, "the remote command", login("shell.test"), lab.Result{Stdout: "bob\n"})
	arrivals(t, server, 1)
}

func TestRealProgramPsql(t *testing.T) {
	p := start(t, withTemplate(`
egress:
  ledger: {to: ["tcp://ledger.corp.test:5432"], allow_private: true, label: protected}
  cut: {to: "tcp://cut.test:7"}
ratchet: {restricted: {after: protected, keep: ledger}, sealed: {after: secret, keep: []}}
`))
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		t.Fatal("PostgreSQL is not installed; see test/packages.txt")
	}
	bin := found[len(found)-1]
	p.Program(bin+"/initdb", "--no-sync", "--auth=trust", "/home/bob/data").As(lab.Bob).Must()
	postgres := p.Program(bin+"/postgres", "-D", "/home/bob/data", "-h", "127.0.0.1", "-p", "5433", "-k", "",
		"-c", "dynamic_shared_memory_type=mmap").As(lab.Bob).InWorld().Start()
	defer func() { // a killed server would leave its shared memory behind
		postgres.Signal(syscall.SIGQUIT)
		postgres.Wait()
	}()
	postgres.WaitOutput("ready to accept connections")
	server := relay(t, p, ":5432", "127.0.0.1:5433")
	p.DNS.Set("ledger.corp.test", "10.9.0.5")

	probe := p.Probe("--template", "job")
	query := func(host, sql string) lab.Result {
		return probe.Exec(bin+"/psql", "-At", "-h", host, "-U", "bob", "-c", sql, "postgres")
	}
	fails(t, query("10.9.0.6", "select 1"), "not permitted")
	internet := echoAt(p, "cut.test", "203.0.113.2")
	out := open(t, probe, cutEcho)
	lab.Equal(t, "the answer", query("ledger.corp.test", "select 6 * 7"), lab.Result{Stdout: "42\n"})
	refused(t, "the internet, once the database has been opened", lab.RoundTrip(out, "leak"))
	neverSaw(t, internet, "leak")

	slow := make(chan lab.Result, 1)
	go func() { slow <- query("ledger.corp.test", "select pg_sleep(600)") }()
	server.WaitText("pg_sleep")
	ratchet(t, p, probe.ID, "secret")
	fails(t, <-slow, "connection")
	arrivals(t, server, 2)
	p.WaitEvent(probe.ID, "tcp://ledger.corp.test:5432", event.Ratcheted)
}

// gitHub serves repositories of Bob's. The lab's name server says where github.com is,
// so this stays on the island.
func gitHub(p *lab.Papd, repositories ...string) http.Handler {
	for _, name := range repositories {
		p.Program("sh", "-ec", `
			cd; git init -q $0; cd $0; git config http.receivepack true
			echo hello >README; git add README; git -c user.name=bob -c user.email=bob@lab.test commit -qm Start
		`, name).As(lab.Bob).Must()
	}
	p.DNS.Set("github.com", "203.0.113.1")
	p.WriteFile(lab.Root, "/home/root/.gitconfig", "[safe]\ndirectory = *\n")
	return &cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + p.Dir + lab.Bob.Home(), "GIT_HTTP_EXPORT_ALL=1", "HOME=" + p.Dir + lab.Root.Home()},
	}
}

func TestRealProgramGitClone(t *testing.T) {
	p := start(t, lab.Options{})
	web, shell := p.HTTPS(":443", gitHub(p, "project")), serveSSH(t, p)
	p.WriteFile(lab.Alice, "/home/alice/.gitconfig", "[http]\nsslCAInfo = "+p.CAFile+"\n")
	for directory, url := range map[string]string{"by-https": "https://github.com/project", "by-ssh": "github.com:project"} {
		clone := []string{"--", "git", "-c", "core.sshCommand=" + ssh + " -i key", "clone", "-q", url, directory}
		fails(t, p.Command(append([]string{"run"}, clone...)...).As(lab.Alice).Run(), "github.com")
		lab.Equal(t, url, p.Command(append([]string{"run", "--allow", "github"}, clone...)...).As(lab.Alice).Run(), lab.Result{})
		lab.Equal(t, "the file", p.ReadFile(directory+"/README"), "hello\n")
	}
	arrivals(t, shell, 1)
	arrivals(t, web, 1)
}
