package e2e

import (
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestWhoATaskRunsAs(t *testing.T) {
	p := start(t, lab.Options{})
	_, cut := twoEchoes(p)
	command := func(flags ...string) *lab.Cmd { return p.ProbeCommand(append(flags, "--allow", keptEcho)...) }
	for _, c := range []struct {
		name            string
		cmd             *lab.Cmd
		user, principal string
	}{
		{"plain root", command(), "nobody", "user:root"},
		{"sudo", command().Sudo(lab.Alice), "alice", "user:alice"},
		{"root with --user", command("--user", "bob"), "bob", ""},
		{"a user", command().As(lab.Alice), "alice", "user:alice"},
		{"a user with a stale SUDO_UID", command().As(lab.Bob).Sudo(lab.Alice), "bob", "user:bob"},
	} {
		probe := c.cmd.Probe()
		lab.Equal(t, c.name+": user", probe.Exec("id", "-un").Stdout, c.user+"\n")
		if c.principal != "" {
			lab.Equal(t, c.name+": principal", p.Task(probe.ID).Principal, c.principal)
		}
		cannotReach(t, probe, "tcp://"+cut.Address)
		reaches(t, probe, keptEcho)
	}
	arrivals(t, cut, 0)
}

func TestWhatIsRootsAlone(t *testing.T) {
	p := start(t, lab.Options{})
	probe := p.Probe()
	exits(t, p.Command("run", "--user", "bob", "--", "true").As(lab.Alice).Run(), 125, "root")
	for _, args := range [][]string{
		{"reload"},
		{"unload", "--force", "--config", p.Config},
		{"task", "attach", "--cgroup", p.Cgroup + "-container", "--template", "job"},
	} {
		fails(t, p.Command(args...).As(lab.Alice).Run(), "root")
	}
	sameSet(t, "tasks", listTasks(t, p.Command("task", "list", "--json")), probe.ID)
}

func TestUsersSeeAndSteerOnlyTheirOwn(t *testing.T) {
	p := start(t, lab.Options{})
	twoEchoes(p)
	p.WriteFile(lab.Root, "job.yaml", ratchetTemplate)
	hers := p.ProbeCommand("--template", "job.yaml").As(lab.Alice).Probe()
	his := p.ProbeCommand("--template", "job.yaml").As(lab.Bob).Probe()
	bob := func(args ...string) *lab.Cmd { return p.Command(args...).As(lab.Bob) }

	sameSet(t, "root's list", listTasks(t, p.Command("task", "list", "--json")), hers.ID, his.ID)
	sameSet(t, "bob's list", listTasks(t, bob("task", "list", "--json")), his.ID)
	lab.Contains(t, bob("log").Must(), his.ID)
	for _, args := range [][]string{{"log"}, {"log", "--principal", "user:alice"}, {"log", "--task", hers.ID}} {
		lab.Lacks(t, bob(args...).Run().Stdout, hers.ID)
	}
	fails(t, bob("task", "show", hers.ID).Run())
	fails(t, bob("task", "end", hers.ID).Run())
	fails(t, bob("task", "ratchet", hers.ID, "--label", "secret").Run())
	lab.Lacks(t, p.Program("grep", "-rs", hers.ID, p.StateDir).As(lab.Bob).Run().Stdout, hers.ID)
	reaches(t, hers, cutEcho)

	bob("task", "ratchet", his.ID, "--label", "protected").Must()
	cannotReach(t, his, cutEcho)
	bob("task", "end", his.ID).Must()
	fails(t, his.Cmd.Wait())
}

func TestInstalledTemplatesAreForTheirPrincipals(t *testing.T) {
	p := start(t, lab.Options{Templates: map[string]string{
		"finance": `principals: ["group:finance"]`, "bobs": `principals: ["user:bob"]`, "open": "",
	}})
	for template, allowed := range map[string]string{"finance": "root alice", "bobs": "root bob", "open": "root alice bob"} {
		for _, user := range []lab.User{lab.Root, lab.Alice, lab.Bob} {
			result := p.Command("run", "--template", template, "--", "true").As(user).Run()
			if strings.Contains(allowed, user.Name) {
				exits(t, result, 0)
			} else {
				exits(t, result, 125, template)
			}
		}
	}
}

func TestAdhocFalseLeavesOnlyInstalledTemplates(t *testing.T) {
	options := withTemplate(`principals: ["user:alice"]`)
	options.Config = "adhoc: false\n"
	options.Templates["unassigned"] = ""
	p := start(t, options)
	exits(t, p.Command("run", "--template", "unassigned", "--", "true").As(lab.Alice).Run(), 125, "principals")
	p.WriteFile(lab.Alice, "mine.yaml", allowing(keptEcho))
	for _, flags := range []string{"--allow a.test", "--template mine.yaml", "--template job --allow a.test"} {
		exits(t, p.Command(strings.Fields("run "+flags+" -- true")...).As(lab.Alice).Run(), 125, "adhoc")
	}
	p.Command("run", "--template", "job", "--", "true").As(lab.Alice).Must()
}

func TestNoOperatorCommandWorksInsideATask(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	other := p.Probe("--template", "job")
	hers := p.ProbeCommand().As(lab.Alice).Probe()
	for _, probe := range []*lab.Probe{p.Probe("--template", "job"), p.ProbeCommand().As(lab.Alice).Probe()} {
		for _, command := range []string{
			"task list", "task show " + probe.ID, "task end " + other.ID, "task end " + hers.ID,
			"task ratchet " + other.ID + " --label protected", "log", "reload", "unload --force --config " + p.Config,
		} {
			// The kernel says who is in a task, whatever the environment does.
			for _, prefix := range []string{"", "env -u PAPD_TASK "} {
				result := probe.Exec(strings.Fields(prefix + lab.PapdPath + " " + command)...)
				fails(t, result)
				lab.Equal(t, "output of "+command, result.Stdout, "")
			}
		}
	}
	lab.Equal(t, "tasks", len(listTasks(t, p.Command("task", "list", "--json"))), 4)
	lab.Equal(t, "the other task's state", p.Task(other.ID).State, "baseline")
}
