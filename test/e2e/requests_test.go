package e2e

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

// None of these is told of a CA or a proxy. Each prints the page at $1.
var unmodifiedClients = map[string]string{
	"curl":                  `curl -sS $1`,
	"curl, with no setting": `env -i /usr/bin/curl -sS $1`,
	"Python":                `/usr/bin/python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())' $1`,
	"Python's requests":     `/usr/bin/python3 -c 'import sys, requests; print(requests.get(sys.argv[1]).text)' $1`,
	"Node":                  `node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $1`,
	"Java": `echo 'class Get { public static void main(String[] a) throws Exception {
		System.out.println(java.net.http.HttpClient.newHttpClient().send(java.net.http.HttpRequest.newBuilder(java.net.URI.create(a[0])).build(),
			java.net.http.HttpResponse.BodyHandlers.ofString()).body()); } }' >/tmp/Get.java; java -XX:TieredStopAtLevel=1 /tmp/Get.java $1`,
}

func TestRealProgramClientsTrustTheTasksCA(t *testing.T) {
	options := trustingLab
	options.Templates = map[string]string{"job": `egress: {site: {to: "*.site.test", paths: /allowed}}`}
	p := start(t, options)
	p.DNS.Set("www.site.test", "203.0.113.1")
	web := p.HTTPS(":443", nil)
	probe := p.ProbeCommand("--template", "job").As(lab.Alice).Probe()
	for name, script := range unmodifiedClients {
		result := probe.Exec("sh", "-c", script, "sh", "https://www.site.test/allowed")
		if !strings.Contains(result.Stdout, "hello from www.site.test") {
			t.Errorf("%s: %v", name, result)
		}
	}
	lab.Contains(t, probe.Exec("curl", "-sS", "https://www.site.test/other").Stdout, "no rule has this path")
	lab.Equal(t, "requests", strings.Join(web.Requests(), ""), strings.Repeat("www.site.test/allowed", len(unmodifiedClients)))
	lab.Lacks(t, strings.ToLower(probe.Exec("env").Stdout), "proxy")
}

func TestRealProgramGitOnOneRepository(t *testing.T) {
	t.Parallel()
	shipped, err := os.ReadFile("../../policy/templates/github-repo.yaml")
	lab.Check(t, err)
	_, config, _ := strings.Cut(string(shipped), "#   credentials:\n#")
	config, _, _ = strings.Cut(strings.Replace(config, "/etc/papd/secrets", "/home", 1), "\n")
	template := string(shipped) + "principals: user:alice\n"
	p := lab.Start(t, lab.Options{Config: trustingLab.Config + "\ncredentials:\n" + config, Templates: map[string]string{
		"both": template, "fetch": strings.ReplaceAll(template, "receive-pack", "nothing"),
	}})
	p.WriteFile(lab.Root, "/home/github", "ghp_the-token\n")
	backend := gitHub(p, "acme/widgets.git", "acme/other.git")
	web := p.HTTPS(":443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "x-access-token" || password != "ghp_the-token" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	git := func(template, script string) lab.Result {
		return p.Command("run", "--template", template, "--", "sh", "-ec", "cd /tmp; "+script).As(lab.Alice).Run()
	}
	const clone = "git clone -q https://github.com/acme/widgets.git; cd widgets; cat README; "
	fails(t, git("both", "git clone -q https://github.com/acme/other.git"), "remote: papd:", "no rule has this path")
	refusal := git("fetch", clone+"git push origin HEAD:refs/heads/refused")
	fails(t, refusal, "remote: papd:", "403")
	lab.Equal(t, "the clone", refusal.Stdout, "hello\n")
	lab.Lacks(t, strings.Join(web.Requests(), " "), "other", "receive-pack")
	exits(t, git("both", clone+"git push origin HEAD:refs/heads/twin"), 0)
	branches := p.Program("ls", "/home/bob/acme/widgets.git/.git/refs/heads").Must()
	lab.Contains(t, branches, "twin")
	lab.Lacks(t, branches, "refused")
}

func TestRealProgramStreamsFromAModel(t *testing.T) {
	p := start(t, lab.Options{
		Config:    trustingLab.Config + "\ncredentials: {model: {file: /home/key, to: api.model.test, header: X-Api-Key, env: MODEL_API_KEY}}",
		Templates: map[string]string{"job": "egress: {model: {to: api.model.test, methods: POST, paths: [/v1/messages, /v1/seen], credential: model}}"},
	})
	p.WriteFile(lab.Root, "/home/key", "sk-the-key")
	p.DNS.Set("api.model.test", "203.0.113.1")
	seen := make(chan struct{})
	p.HTTPS(":443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/seen" {
			seen <- struct{}{}
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for i := 0; i < 3 && r.Header.Get("X-Api-Key") == "sk-the-key"; i++ {
			_, _ = io.WriteString(w, "data: token\n\n")
			_ = http.NewResponseController(w).Flush()
			<-seen // the next comes only once the client has this one
		}
	}))
	lab.Equal(t, "the stream", p.Must("run", "--template", "job", "--", "node", "--input-type=module", "-e", `
		const post = path => fetch("https://api.model.test/v1/" + path, {method: "POST", headers: {"x-api-key": process.env.MODEL_API_KEY}, body: "{}"});
		for await (const piece of (await post("messages")).body) { process.stdout.write(piece); await post("seen"); }
	`), strings.Repeat("data: token\n\n", 3))
}

// Each message is sent only once the one before it has come back.
const grpcClient = `
import grpc, queue
channel, outgoing = grpc.secure_channel("rpc.site.test:443", grpc.ssl_channel_credentials()), queue.Queue()
replies = channel.stream_stream("/lab.Echo/Allowed")(iter(outgoing.get, None), timeout=20)
for word in b"one", b"two":
    outgoing.put(word)
    print(next(replies).decode())
outgoing.put(None)
print(list(replies), replies.code().name)
try:
    channel.unary_unary("/lab.Echo/Denied")(b"three", timeout=20)
except grpc.RpcError as refusal:
    print(refusal.code().name, refusal.details())
`

func TestRealProgramGRPC(t *testing.T) {
	options := trustingLab
	options.Templates = map[string]string{"job": `egress: {rpc: {to: rpc.site.test, paths: /lab.Echo/Allowed}}`}
	p := start(t, options)
	p.DNS.Set("rpc.site.test", "203.0.113.1")
	web := p.HTTPS(":443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		for piece := make([]byte, 1024); ; {
			n, err := r.Body.Read(piece)
			_, _ = w.Write(piece[:n])
			if err != nil || http.NewResponseController(w).Flush() != nil {
				break
			}
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	}))
	lab.Contains(t, p.Must("run", "--template", "job", "--", "/usr/bin/python3", "-c", grpcClient),
		"one\ntwo\n[] OK\nPERMISSION_DENIED papd: POST https://rpc.site.test/lab.Echo/Denied", "no rule has this path")
	lab.Equal(t, "calls that arrived", strings.Join(web.Requests(), " "), "rpc.site.test/lab.Echo/Allowed")
}
