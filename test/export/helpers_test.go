package export

import (
	"os"
	"testing"

	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == toolserver.Role {
		toolserver.Main(os.Args[2:])
	}
	lab.Main(m)
}

const jobTemplate = `
egress: {web: {to: a.test}}
tools:
  echo:   {server: s, operation: create}
  secret: {server: s, operation: read, label: protected}
ratchet: {restricted: {after: protected, keep: secret}}`

// prepare configures a daemon with the templates "job" and "watch", and all that their tasks reach.
func prepare(t *testing.T, config string) *lab.Papd {
	t.Helper()
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(map[string]string{"hosts": "127.0.0.1 localhost\n203.0.113.9 siem.test\n"})
	m.DNS.Set("a.test", "203.0.113.5")
	m.TLS("203.0.113.5:443")
	m.WriteFile(lab.Root, "/home/record", "")
	lab.Check(t, os.Chmod(m.Path("/home/record"), 0o666))
	return m.NewPapd(lab.Options{
		Templates: map[string]string{"job": jobTemplate, "watch": "mode: observe"},
		Config:    "servers: {s: {command: [" + lab.ProbePath + ", " + toolserver.Role + ", modern, /home/record], write: /home/record}}\n" + config,
	})
}

// crossTheRatchet meets a label, and is then denied in each layer.
func crossTheRatchet(t *testing.T, task *lab.Probe) {
	t.Helper()
	lab.Equal(t, "the labelled call's status", task.Exec("papd", "tool", "call", "secret").Status, 0)
	if task.Exec("papd", "tool", "call", "echo").Status == 0 || task.Reach("tls://a.test:443") == nil {
		t.Fatal("the transition took nothing away")
	}
}
