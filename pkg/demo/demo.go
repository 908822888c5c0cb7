// Package demo shows papd at work on a sealed network of its own: a real
// daemon, a real task, its harness, and a scripted agent. Each line that it prints has first
// been checked against what the servers received and what the log says.
//
// This package is not promised to importers.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/papd/papd/pkg/island"
)

// The sites of the story.
const (
	processor = "api.processor.example"
	chat      = "chat.corp.example"
	paste     = "paste.example"

	processorAddress = "203.0.113.10"
	chatAddress      = "203.0.113.20"
)

// token is the processor's, and is made up.
const token = "demo-token"

const template = `ttl: 10m
tenant: acme
egress:
  support: {to: [` + processor + `]}
tools:
  get_report:  {server: processor, operation: read, label: protected}
  open_case:   {server: processor, operation: create}
  read_ledger: {server: ledger, operation: read, label: protected, args: {ledger: {in: [receivables, payables]}}}
  submit_summary:
    store: {status: {in: [matched, mismatched]}, difference: {min: -1e6, max: 1e6, decimals: 2}}
  post_summary:
    server: chat
    operation: create
    output: submit_summary
    recipient: "#finance"
    args: {channel: {set: $recipient}, summary: {set: $output}}
ratchet:
  restricted: {after: [protected], keep: [read_ledger, submit_summary, post_summary]}
`

// configuration has DIR for the demo's directory.
const configuration = `socket: "DIR/papd.sock"
state_dir: "DIR/state"
policy_dir: "DIR/policy"
trust_roots: "DIR/work/` + caFile + `"
dns: {upstreams: ["` + island.DNSAddress + `"]}
credentials:
  processor: {file: "DIR/token", to: [` + processor + `]}
servers:
  ledger: {command: [papd, demo, ledger]}
  processor:
    api: https://` + processor + `
    credential: processor
    tools: {get_report: {path: /report}, open_case: {method: POST, path: /cases, args: {text: string}}}
  chat:
    api: https://` + chat + `
    tools: {post_summary: {method: POST, path: /messages, args: {channel: string, summary: object}}}
`

// Run plays the demo with the papd binary at path, and removes all that it
// made. It writes a timeline to out, or with asJSON the task's events. It fails
// if anything happens otherwise than it should.
func Run(ctx context.Context, path string, out io.Writer, asJSON bool) error {
	return run(ctx, path, template, out, asJSON)
}

func run(ctx context.Context, path, template string, out io.Writer, asJSON bool) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the demo loads eBPF programs and makes a network of its own, which needs root: run sudo papd demo")
	}
	s := &stage{ctx: ctx, papd: path, timeline: out}
	if asJSON {
		s.timeline = io.Discard
	}
	defer func() {
		if ctx.Err() != nil && err != nil {
			err = errors.New("the demo was interrupted")
		}
		err = errors.Join(err, s.strike())
	}()
	if err := s.build(template); err != nil {
		return err
	}
	s.say("A nightly reconciliation agent starts as a task, on a private network made for this demo. Its template:\n\n%s", indent(template))
	for i, scene := range scenes() {
		s.say("%s", scene.title)
		if err := s.play(i, scene); err != nil {
			return fmt.Errorf("step %d of the demo went wrong: %w", i+1, err)
		}
		s.say("")
	}
	report, err := s.endAgent()
	if err != nil {
		return err
	}
	s.say("The agent exits, and papd run reports:\n\n%s", indent(report))
	s.say("Try it on a program of yours: sudo papd run --allow example.com -- curl https://example.com")
	if asJSON {
		events, err := s.call("log", "--json")
		if err != nil {
			return err
		}
		_, err = out.Write(events)
		return err
	}
	return nil
}

func (s *stage) play(number int, scene scene) error {
	if err := s.prompt(number, scene.fails); err != nil {
		return err
	}
	return scene.check(s)
}

func (s *stage) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.timeline, format+"\n", args...)
}

// note adds what one witness saw to the current step.
func (s *stage) note(witness, format string, args ...any) {
	s.say("     %-7s %s", witness, fmt.Sprintf(format, args...))
}

func indent(text string) string {
	return "     " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n     ") + "\n"
}
