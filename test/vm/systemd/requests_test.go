//go:build guest

package systemd

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestRequestsWithACredentialOfSystemds(t *testing.T) {
	w := install(t)
	w.DNS.Set("mirror.test", "10.9.0.1")
	w.HTTP("10.9.0.1:80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Header.Get("Authorization") == "Bearer s3cr3t-token", r.Header.Get("Authorization"))
	}))
	must(t, "mkdir -p /etc/systemd/system/papd.service.d")
	write(t, "/etc/systemd/system/papd.service.d/token.conf", "[Service]\nSetCredential=mirror:s3cr3t-token\n")
	write(t, configPath, "credentials: {mirror: {systemd: mirror, to: mirror.test}}")
	write(t, "/etc/papd/policy/web.yaml", `
principals: user:alice
egress: {mirror: {to: "http://mirror.test", allow_private: true, credential: mirror}}`)
	must(t, "systemctl daemon-reload; systemctl restart papd")

	k := startTask(t, asAlice, "--template web")
	lab.Contains(t, k.must(`exec 4<>/dev/tcp/mirror.test/80; printf 'GET / HTTP/1.0\r\nHost: mirror.test\r\n\r\n' >&4; cat <&4`), "true Bearer ************")
	k.fails("cat /run/credentials/papd.service/mirror", "No such file")
	k.exit()
}
