package crash

import (
	"os"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/state"
	"github.com/papd/papd/test/lab"
)

// format1 is the state directory of a machine that went down with three tasks.
// It is never regenerated: every later papd has to read it as it is.
const format1 = "testdata/format1"

const oldParent, oldChild, oldContainer = "8ea06f43346f", "06ae0329795f", "84abc431e0ae"

const oldResult = "r-5d41c0de7a1b4e0f9c3a6b2d8e7f1a90"

func TestFormat1OpensAfterAReboot(t *testing.T) {
	b := newBench(t)
	lab.Check(t, os.CopyFS(b.StateDir, os.DirFS(format1)))
	written, err := os.ReadFile(format1 + "/log/00000001.jsonl")
	lab.Check(t, err)
	fails(t, b.Run("log", "verify", "--config", b.Config), "when it first starts")
	b.Start()

	lab.Equal(t, "the log begins with the old one", strings.HasPrefix(b.Must("log", "--json"), string(written)), true)
	lab.Equal(t, "principal", b.WaitEvent(oldParent, denied, event.Unlisted).Principal, "user:alice")
	sameSet(t, "tasks", b.tasks())
	for _, id := range []string{oldParent, oldChild, oldContainer} {
		ends := only(b.log(id), event.End)
		if len(ends) != 1 || ends[0].Reason != event.Restarted || ends[0].State != "unknown" {
			t.Fatalf("task %s should have ended once, in no known state: %+v", id, ends)
		}
	}
	sameSet(t, "labels", only(b.log(oldParent), event.End)[0].Labels, "protected")
	b.reaches(b.Probe("--template", "job"), kept)

	later := b.Probe("--template", "job", "--input", "result:"+oldResult)
	sameSet(t, "the result's labels", b.Task(later.ID).Labels, "protected")
	lab.Equal(t, "its value", later.Getenv("PAPD_RESULTS"), `{"`+oldResult+`":{"status":"matched","total":3.00}}`)

	b.Must("log", "verify")
	segment := b.StateDir + "/log/00000001.jsonl"
	b.WriteFile(lab.Root, segment, strings.Replace(b.ReadFile(segment), "status 0", "status 1", 1))
	lab.Contains(t, b.Run("log", "verify").Stdout, "00000001.jsonl:2: record 2 was edited")
}

// An upgrade ends a task whose template gets another key or digest.
func TestFormat1TemplatesMeanTheSame(t *testing.T) {
	b := start(t)
	dir := t.TempDir()
	lab.Check(t, os.CopyFS(dir, os.DirFS(format1)))
	store, err := state.Open(dir)
	lab.Check(t, err)
	defer store.Close()
	records, err := store.Tasks()
	lab.Check(t, err)
	old := map[string]*state.Task{}
	for _, record := range records {
		old[record.ID] = record
	}
	source, err := store.Template(old[oldParent].Source)
	lab.Check(t, err)

	b.WriteFile(lab.Root, source.File, string(source.Text))
	parent := b.Probe("--template", source.File)
	for id, probe := range map[string]*lab.Probe{oldParent: parent, oldChild: b.subtask(parent, "--allow", cut)} {
		lab.Equal(t, "digest", b.Task(probe.ID).Policy, old[id].Policy)
		if _, err := os.Stat(b.StateDir + "/templates/" + old[id].Source); err != nil {
			t.Errorf("the template is stored under another key: %v", err)
		}
	}
}
