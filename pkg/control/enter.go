package control

import (
	"crypto/subtle"
	"maps"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/rawjson"
)

func (t *task) launch(inputs []input) *client.Launch {
	c := t.daemon.config
	env := map[string]string{"PAPD_HARNESS_URL": client.HarnessURL}
	maps.Copy(env, t.template.SetEnv)
	for _, name := range t.root().template.Credentials() {
		if credential := c.Credentials[name]; credential != nil && credential.Env != "" {
			env[credential.Env] = "papd-placeholder-" + name // programs won't start without something there
		}
	}
	var results rawjson.Object
	for _, in := range inputs {
		results = results.With(strings.TrimPrefix(in.name, "result:"), in.value)
	}
	if results != nil {
		env["PAPD_RESULTS"] = string(results.Value())
	}
	return &client.Launch{
		Task:   t.describe(),
		Ticket: t.ID + "." + t.ticket,
		Sandbox: client.Sandbox{
			Write: t.template.Write, Hide: t.template.Hide, Sockets: t.template.Sockets,
			PassEnv: t.template.PassEnv, SetEnv: env, Secret: c.Secrets(), Harness: c.HarnessDir(),
		},
	}
}

// enter moves the calling process into the task whose ticket it holds: from
// outside into a root task, or from a task into its sub-task.
func (d *Daemon) enter(who *caller, ticket string) error {
	id, secret, _ := strings.Cut(ticket, ".")
	refused := forbidden("that ticket admits to no task; it may have been used, or the daemon restarted")
	t := d.find(id)
	if t == nil {
		return refused
	}
	t.graph.mu.Lock()
	valid := t.ended == "" && t.parent == who.task && !t.Adopted &&
		t.ticket != "" && subtle.ConstantTimeCompare([]byte(t.ticket), []byte(secret)) == 1
	if valid {
		t.ticket = ""
	}
	t.graph.mu.Unlock()
	if !valid {
		return refused
	}
	// Not under the lock: the kernel takes milliseconds, and a transition can't wait.
	return t.Cgroup.Set("cgroup.procs", strconv.Itoa(who.pid))
}
