package harness

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

// blocks returns a page's examples in a language.
func blocks(t *testing.T, page, language string) (texts []string) {
	text, err := os.ReadFile("../../docs/" + page)
	lab.Check(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		texts = append(texts, match[1])
	}
	return texts
}

func TestRealProgramExamplesOfTheManual(t *testing.T) {
	t.Parallel()
	files, scripts := blocks(t, "tools.md", "yaml"), blocks(t, "tools.md", "sh")
	p := lab.Start(t, lab.Options{Config: files[0], Templates: map[string]string{"audit": files[1]}})
	run := func(command ...string) string {
		return p.Command(append([]string{"run", "--template", "audit", "--"}, command...)...).As(lab.Alice).Must()
	}
	lab.Contains(t, run("sh", "-ec", scripts[0]), "read_ledger  read", `{"total":48000}`)
	lab.Equal(t, "Python's output", run("python3", "-c", blocks(t, "tools.md", "python")[0]), "{'total': 48000}\narguments\n")
	if lab.HasPathSockets() {
		lab.Contains(t, run("sh", "-ec", scripts[1]), `"structuredContent":{"total":48000}`)
	} else {
		lab.Equal(t, "the socket's variable", run("sh", "-c", `echo "$PAPD_HARNESS"`), "\n")
	}

	p.Share("../../policy", "/home/policy")
	p.WriteFile(lab.Root, "servers.yaml", blocks(t, "servers.md", "yaml")[0])
	lab.Contains(t, p.Must("policy", "check", "--config", "servers.yaml", "/home/policy/templates"), "a result stored by submit_summary")
	lab.Contains(t, p.Must("policy", "test", "/home/policy/cases/reconcile.yaml"), "ok    a fourth case")
	requests := blocks(t, "requests.md", "yaml")
	p.WriteFile(lab.Root, "example.yaml", requests[0])
	for _, config := range []string{requests[1], strings.Replace(requests[2], "credentials:\n", requests[1], 1)} {
		p.WriteFile(lab.Root, "requests.yaml", config)
		p.Must("policy", "check", "--config", "requests.yaml", "example.yaml")
	}
	command, answer, _ := strings.Cut(strings.TrimPrefix(blocks(t, "requests.md", "console")[0], "$ "), "\n")
	p.WriteFile(lab.Root, "example.yaml", strings.Replace(requests[0], ", credential: model", "", 1))
	lab.Equal(t, command, p.Must("run", "--template", "example.yaml", "--", "sh", "-c", command), answer)
	for _, template := range blocks(t, "tool-rules.md", "yaml") {
		p.WriteFile(lab.Root, "example.yaml", template)
		lab.Lacks(t, p.Must("policy", "check", "example.yaml"), "warning")
	}
}
