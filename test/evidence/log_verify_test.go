package evidence

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func wantFailure(t *testing.T, result lab.Result, words ...string) {
	t.Helper()
	lab.Equal(t, "status", result.Status, 1)
	lab.Contains(t, result.Stdout+result.Stderr, words...)
}

func TestLogVerifyNamesRecordsWhileTheDaemonRuns(t *testing.T) {
	p := startLogging(t, "")
	liveATask(t, p, lab.Alice)
	segment := p.StateDir + "/log/00000001.jsonl"
	lab.Contains(t, p.Must("log", "verify"), fmt.Sprintf("ok: %d records", len(p.Events())))
	wantFailure(t, p.Command("log", "verify").As(lab.Alice).Run(), "sudo")
	// On a terminal there is a bar, which leaves nothing behind.
	lab.Contains(t, p.Program("script", "-qec", lab.PapdPath+" log verify --config "+p.Config, "/dev/null").Must(), "====] 100%", "\r\x1b[Kok: ")

	liveATask(t, p, lab.Bob)
	lines := slices.Collect(strings.Lines(p.ReadFile(segment)))
	last := len(lines)
	lines[last-1] = strings.Replace(lines[last-1], "user:bob", "user:alice", 1)
	p.WriteFile(lab.Root, segment, strings.Join(slices.Concat(lines[:1], lines[2:3], lines[4:6], lines[3:4], lines[6:]), ""))
	wantFailure(t, p.Run("log", "verify"), "00000001.jsonl:2: record 2 was removed\n", "00000001.jsonl:5: record 4 was reordered\n",
		fmt.Sprintf("00000001.jsonl:%d: record %d was edited\n", last-1, last), "problems: 3")
	lab.Equal(t, "as JSON", lab.Decode[activity.Problem](t, p.Run("log", "verify", "--json").Stdout)[0],
		activity.Problem{Kind: activity.Removed, First: 2, Last: 2, File: "00000001.jsonl", Line: 2, Message: "record 2 was removed"})
}

func TestLogCopyIsVerifiedElsewhereAgainstAKeyAndACheckpoint(t *testing.T) {
	p := startLogging(t, "")
	auditor := p.NewMachine(nil)
	keep := func(name, text string) { auditor.WriteFile(lab.Bob, name, text) }
	copyLog := func(to string) {
		files, err := filepath.Glob(p.StateDir + "/log/*")
		lab.Check(t, err)
		for _, file := range files {
			lab.Lacks(t, p.ReadFile(file), "PRIVATE")
			keep(to+"/"+filepath.Base(file), p.ReadFile(file))
		}
	}
	verify := func(args string) lab.Result {
		return auditor.Program(lab.PapdPath, strings.Fields("log verify "+args)...).As(lab.Bob).Run()
	}
	keep("papd.pub", p.Must("log", "key"))
	keep("early.txt", p.Must("log", "checkpoint"))
	copyLog("early")
	liveATask(t, p, lab.Alice)
	checkpoint := p.Must("log", "checkpoint")
	keep("late.txt", "\ufeff"+strings.ReplaceAll(checkpoint, "\n", "\r\n"))
	copyLog("late")

	sound := verify("--dir late --key papd.pub --checkpoint early.txt --checkpoint late.txt")
	lab.Equal(t, "status", sound.Status, 0)
	lab.Contains(t, sound.Stdout, fmt.Sprintf("ok: %d records", len(p.Events())), "goes on from late.txt")
	wantFailure(t, verify("--dir early --key papd.pub --checkpoint late.txt"), "truncated", fmt.Sprint("records 2 to ", len(p.Events())))

	other := p.NewPapd(lab.Options{})
	other.Start()
	keep("other.pub", other.Must("log", "key"))
	keep("forged.txt", strings.Replace(checkpoint, "pruned 0", "pruned 1", 1))
	for args, says := range map[string]string{
		"--dir late":                                        "--key",
		"--dir late --key other.pub":                        "signed with another key",
		"--dir late --key late.txt":                         "late.txt: not a public key",
		"--dir . --key papd.pub":                            "no checkpoint",
		"--dir none --key papd.pub":                         "no such file",
		"--dir late --key papd.pub --checkpoint forged.txt": "forged.txt: it was changed after it was signed",
		"--dir late --key papd.pub --checkpoint papd.pub":   "papd.pub: it is not a checkpoint",
	} {
		wantFailure(t, verify(args), says)
	}
}

func TestLogRetentionByAgeKeepsItVerifiable(t *testing.T) {
	p := startLogging(t, "log: {max_age: 1s}\n")
	id := liveATask(t, p, lab.Alice)
	lab.Eventually(t, "the task's events to be removed", func() bool { return len(p.Events("--task", id)) == 0 })
	p.Stop()
	lab.Contains(t, p.Must("log", "verify", "--config", p.Config), "ok: ", "retention has removed")
	lab.Contains(t, p.Must("log", "--config", p.Config), "prune      log max_age")
}

func TestLogRetentionBySizeAndTheIndex(t *testing.T) {
	p := startLogging(t, "log: {max_size: 1MiB}\n")
	flooder := p.Probe()
	_, err := flooder.Sweep("203.0.113.2", 5000)
	lab.Check(t, err)
	flooder.Exit()
	// Into a segment that is finished, and too new to be removed.
	id := liveATask(t, p, lab.Alice)
	_, err = p.Probe().Sweep("203.0.113.2", 500)
	lab.Check(t, err)
	lab.Eventually(t, "a pruning", func() bool { return len(ofOperation(p.Events(), event.Prune)) > 0 })
	lab.Contains(t, p.Must("log", "verify"), "retention has removed")

	index := p.StateDir + "/log/index-1.sqlite"
	want := len(slices.DeleteFunc(p.Events(), func(e event.Event) bool { return e.Task != id }))
	lab.Check(t, os.WriteFile(index, []byte("spoilt"), 0o600))
	lab.Equal(t, "events, with a spoilt index", len(p.Events("--task", id)), want)
	lab.Eventually(t, "a new index", func() bool {
		text, _ := os.ReadFile(index)
		return strings.HasPrefix(string(text), "SQLite format 3")
	})
	p.Stop()
	lab.Contains(t, p.Must("log", "reindex", "--config", p.Config), "indexed: ")
	lab.Equal(t, "events, with no daemon", len(p.Events("--task", id, "--config", p.Config)), want)
	lab.Equal(t, "the task had some", want > 4, true)
}
