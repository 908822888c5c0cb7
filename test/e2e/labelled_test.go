package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const labelledTemplate = `
egress:
  cut:     {to: ["tcp://cut.test:7", plain.test]}
  db:      {to: ["tcp://db.test:5432", "tcp://203.0.113.8:5432", "udp://db.test:5432", secret.test], label: protected}
  any-db:  {to: "tcp://203.0.113.0/24:5432"}
ratchet: {restricted: {after: protected, keep: [db, any-db]}}`

// A labelledLab has a server that speaks first, and wants the ways out shut by the time that it is heard.
type labelledLab struct {
	*lab.Papd
	t       *testing.T
	cut, db *lab.Server
}

func newLabelledLab(t *testing.T) *labelledLab {
	l := &labelledLab{Papd: start(t, withTemplate(labelledTemplate)), t: t}
	l.cut = echoAt(l.Papd, "cut.test", "203.0.113.2")
	l.db = l.Serve(l.World, ":5432", func(conn net.Conn) {
		_, _ = io.WriteString(conn, "rows")
		lab.Echo(conn)
	})
	l.DNS.Set("db.test", "203.0.113.7")
	return l
}

func (l *labelledLab) hears(probe *lab.Probe, address string) {
	l.t.Helper()
	conn, err := probe.Dial("tcp", address)
	lab.Check(l.t, err)
	_, err = io.ReadFull(conn, make([]byte, 4))
	lab.Check(l.t, err)
}

// closes wants out to be dead as soon as read has returned.
func (l *labelledLab) closes(probe *lab.Probe, read func()) {
	l.t.Helper()
	out := open(l.t, probe, cutEcho)
	lab.Equal(l.t, "the state before", l.Task(probe.ID).State, "baseline")
	read()
	refused(l.t, "the way out", lab.RoundTrip(out, "leak"))
	neverSaw(l.t, l.cut, "leak")
	lab.Contains(l.t, l.WaitEvent(probe.ID, "protected", event.Labelled).Evidence, "declared for ")
}

func TestALabelledDestinationClosesTheWaysOutFirst(t *testing.T) {
	l := newLabelledLab(t)
	// The last is the name's address, with no lookup and under the rule that has no label.
	for _, address := range []string{"db.test:5432", "203.0.113.8:5432", "203.0.113.7:5432"} {
		probe := l.Probe("--template", "job")
		l.hears(probe, "203.0.113.9:5432")
		lookup(t, probe, "cut.test")
		l.closes(probe, func() { l.hears(probe, address) })
		l.hears(probe, address)
	}
	arrivals(t, l.db, 9)
}

func TestALabelGoesByTheServerName(t *testing.T) {
	l := newLabelledLab(t)
	server := l.TLS(":443")
	l.DNS.Set("plain.test", "203.0.113.3")
	l.DNS.Set("secret.test", "203.0.113.3")
	probe := l.Probe("--template", "job")
	lookup(t, probe, "secret.test")
	reaches(t, probe, "tls://plain.test:443")
	l.closes(probe, func() { reaches(t, probe, "tls://secret.test:443") })
	cannotReach(t, probe, "tls://plain.test:443")
	arrivals(t, server, 2)
}

func TestASubTaskCannotShedALabel(t *testing.T) {
	l := newLabelledLab(t)
	for allow, address := range map[string]string{"tcp://db.test:5432": "db.test:5432", "tcp://203.0.113.7:5432": "203.0.113.7:5432"} {
		probe := l.Probe("--template", "job")
		sub, err := probe.Spawn(lab.PapdPath, "run", "--allow", allow, "--", lab.ProbePath)
		lab.Check(t, err)
		l.closes(probe, func() { l.hears(sub, address) })
	}
}

func TestALabelledDestinationStaysShutWithNoDaemon(t *testing.T) {
	l := newLabelledLab(t)
	probe := l.Probe("--template", "job")
	out := open(t, probe, cutEcho)
	l.Kill()
	fails(t, probe.Exec("busybox", "nc", "-w", "1", "203.0.113.8", "5432"), "timed out")
	lab.Check(t, lab.RoundTrip(out, "twin"))
	arrivals(t, l.db, 0)
	l.Start()
	l.hears(probe, "203.0.113.8:5432")
	refused(t, "the way out", lab.RoundTrip(out, "leak"))
	l.Kill()
	l.hears(probe, "203.0.113.8:5432")
	neverSaw(t, l.cut, "leak")
}

func TestALabelledDestinationsDatagramsWaitToo(t *testing.T) {
	l := newLabelledLab(t)
	server := l.UDP("203.0.113.7:5432")
	probe := l.Probe("--template", "job")
	conn, err := probe.Dial("udp", "db.test:5432")
	lab.Check(t, err)
	other, err := probe.Dial("udp", "db.test:5432")
	lab.Check(t, err)
	l.closes(probe, func() {
		l.Kill()
		_, _ = io.WriteString(conn, "early")
		_, _ = io.WriteString(other, "by which the first has been answered")
		server.WaitConns(2)
		l.Start()
		l.WaitEvent(probe.ID, "protected", event.Labelled)
		l.Must("task", "ratchet", probe.ID, "--label", "protected") // which returns once that one has
		lab.Check(t, lab.RoundTrip(conn, "later"))
	})
}

// With no answer for db.test, the range would open its address with no label.
func TestNoTaskStartsWhileALabelledNameIsUnanswered(t *testing.T) {
	for _, answered := range []bool{true, false} {
		t.Run(fmt.Sprint("answered=", answered), func(t *testing.T) {
			l := newLabelledLab(t)
			if !answered {
				l.DNS.Close()
			}
			result := l.Run("run", "--template", "job", "--", "curl", "-s", "--http0.9", "-m", "2", "203.0.113.7:5432")
			lab.Equal(t, "the database was reached", len(l.db.Conns()) > 0, answered)
			if !answered {
				fails(t, result, "db.test has a label", "DNS")
			}
		})
	}
}
