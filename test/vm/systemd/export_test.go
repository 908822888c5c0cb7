//go:build guest

package systemd

import (
	"net/http"
	"testing"

	"github.com/papd/papd/test/lab"
)

// The unit must let the daemon look a name up, read a secret, connect, and keep its cursor.
func TestExportUnderTheHardenedService(t *testing.T) {
	w := install(t)
	w.DNS.Set("siem.test", "203.0.113.9")
	w.HTTPS("203.0.113.9:4318", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cr3t-token" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	write(t, "/etc/papd/ca.pem", string(w.CA.PEM()))
	write(t, "/etc/papd/token", "s3cr3t-token")
	write(t, configPath, `
trust_roots: /etc/papd/ca.pem
credentials: {siem: {file: /etc/papd/token, to: siem.test}}
export: {siem: {url: "https://siem.test:4318", credential: siem}}`)
	must(t, "chmod 600 /etc/papd/token; systemctl restart papd; papd run -- true")
	lab.Eventually(t, "the export's cursor", func() bool { return exists("/var/lib/papd/export-siem.json") })
	must(t, "cd /usr/share/papd/monitoring; test -s papd.rules.yaml; test -s papd.dashboard.json")
}
