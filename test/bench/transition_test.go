package bench

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/test/lab"
)

// steps is how many transitions a task of stepTemplate can make.
const steps = 41

func stepPort(step int) uint16 { return uint16(8000 + step) }

// stepTemplate loses one port with each label.
func stepTemplate(rules int) string {
	var egress, ratchet strings.Builder
	for step := range steps {
		fmt.Fprintf(&egress, "  c%d: {to: [\"tcp://%s\"]}\n", step, at(stepPort(step)))
		fmt.Fprintf(&ratchet, "  s%d: {after: l%[1]d, keep: [rest", step)
		for kept := step + 1; kept < steps; kept++ {
			fmt.Fprintf(&ratchet, ", c%d", kept)
		}
		ratchet.WriteString("]}\n")
	}
	return fmt.Sprintf("egress:\n%s  rest: {to: [site.test%s]}\nratchet:\n%s", &egress, filler(rules), &ratchet)
}

// A stepper times the closing of a worker's connections, a port each round.
func stepper(name string, w *worker, connections int, revoke func(step int) time.Duration) rival {
	step := -1
	return rival{name, func() time.Duration {
		step++
		w.do(job{Kind: "hold", Count: connections, To: at(stepPort(step))})
		time.Sleep(20 * time.Millisecond) // the server and the log come to rest
		took := revoke(step)
		w.do(job{Kind: "drop"})
		return took
	}}
}

func BenchmarkTransition(b *testing.B) {
	for _, connections := range []int{10, 1000} {
		p := lab.Start(b, lab.Options{Templates: map[string]string{"few": stepTemplate(0), "many": stepTemplate(manyRules)}})
		var ports []string
		for step := range steps {
			ports = append(ports, fmt.Sprint(stepPort(step)))
			serve(b, p, stepPort(step), func(conn net.Conn, _ []byte) {
				// Left unread, so that its end wakes nobody to compete for a core.
				time.AfterFunc(time.Second, func() { _ = conn.Close() })
			})
		}
		api, operator := p.Client(), bare(b, p)
		run := func(command string) time.Duration {
			return operator.do(job{Kind: "run", Args: strings.Fields(command)})
		}

		// This firewall is the lab host's own. Its rule is for one user, as a task's would be.
		p.WriteFile(lab.Root, "rules.nft", fmt.Sprintf(`table inet peer {
			set allowed { type inet_service; elements = { %s } }
			chain out {
				type filter hook output priority 0
				ct state established accept
				meta skuid %d tcp dport != @allowed reject
			}
		}`, strings.Join(ports, ", "), lab.Bob.UID))
		run("nft -f rules.nft")
		peer := stepper("nft, conntrack and ss -K", startWorker(b, p.Program(lab.ProbePath, "worker").As(lab.Bob)), connections, func(step int) time.Duration {
			return run(fmt.Sprintf("nft delete element inet peer allowed { %d }", stepPort(step))) +
				run(fmt.Sprintf("conntrack -D -p tcp --dport %d", stepPort(step))) +
				run(fmt.Sprintf("ss -K -tn dport = :%d", stepPort(step)))
		})

		start := func(template string) (*worker, string) {
			w := confined(b, p, template)
			w.do(job{Kind: "drop"})
			tasks, err := api.Tasks(b.Context())
			lab.Check(b, err)
			return w, tasks[len(tasks)-1].ID
		}
		byAPI := func(name, template string) rival {
			w, id := start(template)
			return stepper(name, w, connections, func(step int) time.Duration {
				return timed(func() {
					_, err := api.Ratchet(b.Context(), id, fmt.Sprint("l", step))
					lab.Check(b, err)
				})
			})
		}
		w, id := start("few")
		byCommand := stepper("papd task ratchet", w, connections, func(step int) time.Duration {
			return run(fmt.Sprintf("papd task ratchet %s --label l%d", id, step))
		})
		compare(b, fmt.Sprintf("a transition that closes %d connections", connections), steps-1,
			peer, byAPI("papd's API", "few"), byAPI("papd's API, 100,000 rules", "many"), byCommand)
	}
}
