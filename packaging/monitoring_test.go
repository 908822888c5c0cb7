package packaging

import (
	"os/exec"
	"testing"
)

// test/export runs the rules and the dashboard against a real daemon.
func TestAlertRules(t *testing.T) {
	output(t, exec.Command("promtool", "check", "rules", "--lint-fatal", "monitoring/papd.rules.yaml"))
	output(t, exec.Command("promtool", "test", "rules", "monitoring/papd.rules.test.yaml"))
}
