//go:build guest

package systemd

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/test/lab"
)

// The daemon's unit could start neither a harness nor a tool server.
func TestToolsUnderTheHardenedService(t *testing.T) {
	install(t)
	write(t, configPath, "servers: {ledger: {command: [papd, demo, ledger]}}")
	write(t, "/etc/papd/policy/tools.yaml", `
principals: user:alice
egress: {support: {to: "tcp://198.51.100.3:7003"}}
tools: {read_ledger: {server: ledger, label: protected}}
ratchet: {restricted: {after: protected, keep: read_ledger}}`)
	must(t, "systemctl restart papd")
	conn, err := net.Dial("unix", "/run/papd/launch.sock")
	lab.Check(t, err)
	defer conn.Close()
	lab.Check(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the launcher should hang up on root outside the daemon's unit: %v", err)
	}

	k := startTask(t, asAlice, "--template tools")
	const call = `papd tool call read_ledger '{"ledger": "receivables"}'`
	k.must("exec 4<>" + supportPath)
	k.echo(4, "before")
	lab.Contains(t, k.must(call), "48000")
	lab.Equal(t, "the state", k.show().State, "restricted")
	k.fails("read -r -u 4", "abort")
	k.isDenied(supportPath)
	must(t, "dpkg --install "+deb("0.1.1"))
	lab.Contains(t, k.must(call), "48000")
	k.exit()
	lab.Eventually(t, "the helpers to end", func() bool { return len(cgroup.Dir(tasksCgroup).Children()) == 0 })
}
