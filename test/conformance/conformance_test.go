//go:build conformance

package conformance

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	node    = "/home/mcp/bin/node"
	modules = "/home/mcp/node_modules/@modelcontextprotocol"
	server  = "/home/mcp/bin/everything-server"
)

func start(t *testing.T, template, declaration string) *lab.Papd {
	t.Parallel()
	p := lab.NewNetwork(t).NewMachine(nil).NewPapd(lab.Options{
		Templates: map[string]string{"job": template}, Config: "servers: {s: " + declaration + "}",
	})
	dir, err := filepath.Abs("../../.cache/mcp")
	lab.Check(t, err)
	p.Share(dir, "/home/mcp")
	p.Start()
	return p
}

const grantAll = `
tools:
  tools:     {server: s, tool: "*", allow: [sampling, elicitation, roots, logging]}
  resources: {server: s, resource: "*", allow: [completion, subscription]}
  prompts:   {server: s, prompt: "*", allow: [completion, sampling, elicitation, roots]}`

func TestRequiredServerScenarios(t *testing.T) {
	for _, c := range []struct {
		name, flags string
		revisions   []string
	}{
		{"stdio", "", []string{"2025-11-25", "2026-07-28"}},
		// Over HTTP that server has one era at a time.
		{"http with sessions", "-stateless=false", []string{"2025-11-25"}},
		{"stateless http", "-stateless=true", []string{"2026-07-28"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			declaration := `{url: "http://127.0.0.1:8000/mcp"}`
			if c.flags == "" {
				declaration = "{command: [" + server + "]}"
			}
			p := start(t, grantAll, declaration)
			if c.flags != "" {
				p.Program(server, "-http=127.0.0.1:8000", c.flags).Start().WaitOutput("listening")
			}
			probe := p.Probe("--template", "job")
			probe.Exec("sh", "-c", "papd mcp --listen 127.0.0.1:3000 >/dev/null 2>/tmp/said & until grep -q serving /tmp/said; do sleep 0.05; done")
			for _, revision := range c.revisions {
				result := probe.Exec(node, modules+"/conformance/dist/index.js", "server", "--url", "http://127.0.0.1:3000/mcp", "--requirements", revision)
				_, summary, _ := strings.Cut(result.Stdout, "SUMMARY")
				if passed := regexp.MustCompile(`(?m)^✓ `).FindAllString(summary, -1); result.Status != 0 || len(passed) < 30 {
					t.Errorf("%s: %v", revision, result)
				}
				t.Log(revision, summary)
			}
		})
	}
}

const sdkClient = `
import { Client } from "MODULES/sdk/dist/esm/client/index.js";
import { StdioClientTransport } from "MODULES/sdk/dist/esm/client/stdio.js";
import { ToolListChangedNotificationSchema } from "MODULES/sdk/dist/esm/types.js";

const client = new Client({ name: "test", version: "1" });
const changed = new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));
await client.connect(new StdioClientTransport({ command: "papd", args: ["mcp"] }));
const list = async () => console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
const call = async (name, args) => {
  const result = await client.callTool({ name, arguments: args });
  console.log(name, result._meta?.["papd/refusal"].reason ?? result.content[0].text);
};
await list();
await call("write_file", { path: "/home/alice/out/before", content: "twin" });
await call("write_file", { path: "/home/alice/out/../beside", content: "leak" });
await call("read_text_file", { path: "/home/alice/ledger/rows" });
await changed;
await call("write_file", { path: "/home/alice/out/after", content: "leak" });
await list();
await client.close();
`

func TestFilesystemServerAndTypeScriptClient(t *testing.T) {
	p := start(t, `
tools:
  write_file:     {server: s, operation: create, args: {path: {under: /home/alice/out}, content: any}}
  read_text_file: {server: s, operation: read, label: protected, args: {path: {under: /home/alice/ledger}}}
ratchet: {restricted: {after: protected, keep: read_text_file}}`,
		fmt.Sprintf("{command: [%s, %s/server-filesystem/dist/index.js, /home/alice], user: alice, write: /home/alice}", node, modules))
	p.WriteFile(lab.Alice, "/home/alice/ledger/rows", "4111")
	p.WriteFile(lab.Alice, "/home/alice/out/.keep", "")
	p.WriteFile(lab.Root, "client.mjs", strings.ReplaceAll(sdkClient, "MODULES", modules))
	const want = `write_file read_text_file
write_file Successfully wrote to /home/alice/out/before
write_file arguments
read_text_file 4111
write_file ratcheted
read_text_file
`
	if got := p.Must("run", "--template", "job", "--", node, "client.mjs"); got != want {
		t.Errorf("got:\n%s", got)
	}
	if got := p.Program("grep", "-rh", ".", "/home/alice").Must(); !strings.Contains(got, "twin") || strings.Contains(got, "leak") {
		t.Errorf("the server wrote:\n%s", got)
	}
}
