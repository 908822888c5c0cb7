//go:build guest

package vm

import (
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// dd holds a whole block in memory.
	smallBlock = "dd if=/dev/zero of=/dev/null count=1 bs=8M"
	largeBlock = "dd if=/dev/zero of=/dev/null count=1 bs=128M"
	largeFile  = "dd if=/dev/zero of=/tmp/file count=128 bs=1M"
	fewForks   = "for i in $(seq 5); do sleep 600 & done"
	manyForks  = "for i in $(seq 60); do sleep 600 & done"
)

func TestLimitsBind(t *testing.T) {
	p := lab.Start(t, lab.Options{Templates: map[string]string{
		"free": "ttl: 10m", "memory": "limits: {memory: 64MiB}", "pids": "limits: {pids: 40}",
	}})
	const subtask = "papd run -- "
	for _, c := range []struct {
		name, template, script string
		works                  bool
	}{
		{"no limit", "free", largeBlock + " && " + largeFile + " && " + manyForks, true},
		{"below memory", "memory", smallBlock, true},
		{"above memory", "memory", largeBlock, false},
		{"above memory in a file", "memory", largeFile, false},
		{"below memory in a sub-task", "memory", subtask + smallBlock, true},
		{"above memory in a sub-task", "memory", subtask + largeBlock, false},
		{"below pids", "pids", fewForks, true},
		{"above pids", "pids", manyForks, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := p.For(t).Command("run", "--template", c.template, "--", "sh", "-c", "echo started; "+c.script).Run()
			if result.Stdout != "started\n" || (result.Status == 0) != c.works {
				t.Fatal(result)
			}
		})
	}
}
