package sandbox

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// subTask returns the step that runs a sub-task, whose Spec adjust changes.
func (f *fixture) subTask(adjust func(*request), steps ...string) string {
	r := f.request
	r.Nested, r.Ticket, r.Task = true, subTaskTicket, "t2"
	adjust(&r)
	return "subtask - " + f.encode(r, append([]string{"papd", "do"}, steps...)...)
}

func unchanged(*request) {}

func TestSubTaskOnlyNarrows(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		for _, f.dir = range []string{f.dir, f.tempDir("/tmp")} {
			f.mkdir(f.dir + "/out")
			secret := f.write(f.home+"/.netrc", "secret")
			f.expect(f.subTask(func(r *request) { r.Write = []string{"out", f.home} },
				"write out/file x", "write $TMPDIR/file x", "write $HOME/file x", "write /dev/stdout .", "read /proc/self/environ PAPD_TASK=t2",
				"!write file x", "!write "+f.home+"/file x", "!read "+secret,
			), "write after x")
			for path, text := range map[string]string{"/out/file": "x", "/after": "x", "/file": ""} {
				f.holds(f.dir+path, text)
			}
			f.holds(f.home+"/file", "")
		}
		if f.ABI >= abiScopes {
			f.expect(f.subTask(unchanged, "signal 0 0", "!signal parent 0"))
		}
	})
}

func TestSubTaskSockets(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		if f.ABI < abiPathSockets {
			f.expect(f.subTask(unchanged, "!listen /tmp/own"))
			return
		}
		f.Sockets = []string{f.tempDir("/tmp") + "/agent"}
		agent := f.listen(f.Sockets[0])
		f.expect("listen /tmp/parent",
			f.subTask(func(r *request) { r.Sockets = nil }, "!dial /tmp/parent", "!dial "+f.Sockets[0]+" narrow"),
			f.subTask(unchanged, "dial "+f.Sockets[0]+" same"))
		f.hears(agent, "same")
	})
}

func TestSubTaskCannotHide(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.Hide = []string{f.mkdir(f.dir + "/private"), f.write(f.dir+"/.env", "secret")}
		visible := f.write(f.dir+"/visible", "x")
		out := f.expect(f.subTask(unchanged, "write same x"), "!"+f.subTask(func(r *request) { r.Hide = []string{visible} }, "write more x"))
		f.contains(out, "a sub-task can't hide "+visible)
		f.holds(f.dir+"/same", "x")
		f.holds(f.dir+"/more", "")
	})
}

func TestSubTaskEnds(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.expect("daemonize parents", f.subTask(unchanged, "daemonize pid", "alive pid"), "!alive pid", "alive parents")
		brief := func(r *request) { r.Lifetime = 200 * time.Millisecond }
		f.contains(f.finish(f.probe(f.subTask(brief, "hang")), 1), fmt.Sprint("exit status ", statusTimedOut))
	})
}

func TestSubTaskEndsWithItsCaller(t *testing.T) {
	f := newFixture(t, bySudo)
	task := f.begin(f.probe("!"+f.subTask(unchanged, "daemonize pid", "write ready x", "hang"), "await over"))
	for _, member := range f.members() {
		if command, _ := os.ReadFile("/proc/" + member + "/cmdline"); strings.HasPrefix(string(command), "papd\x00call") {
			pid, _ := strconv.Atoi(member)
			f.must(unix.Kill(pid, unix.SIGKILL))
		}
	}
	f.eventually("only the parent's init and command are left", func() bool { return len(f.members()) == 2 })
	f.write(f.dir+"/over", "x")
	f.ends(task, 0)
}
