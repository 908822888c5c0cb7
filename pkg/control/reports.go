package control

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/launch"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/sandbox"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// maxQuestions is more than an honest harness has open at once.
const maxQuestions = 1024

// minSecret keeps the scrubbing of a secret from mangling ordinary text.
const minSecret = 6

// listen handles the harness's reports until it hangs up or misbehaves, and then
// clears it away with its servers.
func (h *harness) listen() {
	d := h.root.daemon
	lines := bufio.NewScanner(h.conn)
	lines.Buffer(nil, link.MaxReport)
	open := make(chan struct{}, maxQuestions)
	for lines.Scan() && len(open) < maxQuestions {
		report := new(link.Report)
		if report.Unmarshal(lines.Bytes()) != nil || !d.begin() {
			break
		}
		switch {
		case report.Event != nil:
			h.recordEvent(report)
		case report.Fenced:
			select {
			case <-h.fenced: // one that nobody waited for
			default:
			}
			h.fenced <- report.ID
		default:
			open <- struct{}{}
			d.working.Go(func() {
				h.answer(report)
				<-open
			})
		}
		d.working.Done()
	}
	h.hangUp()
	close(h.silent)
	if d.begin() {
		defer d.working.Done()
		stopAll(h.root.graph.helpersOf(h))
	}
}

// mayLog reports whether a harness of that role has such things to say.
func (r role) mayLog(e *event.Event) bool {
	granted, failed := e.Reason == event.Granted, slices.Contains(callDenials, e.Reason)
	switch e.Operation {
	case event.Read, event.Create, event.Update, event.Delete, event.Call, event.Release:
		return granted || failed || r == forRequests && slices.Contains(egressDenials, e.Reason)
	case event.Store, event.Ask:
		return r == forTools && (granted || failed)
	case event.Connect, event.Close:
		return r == forRequests && slices.Contains(egressDenials, e.Reason)
	}
	return false
}

// recordEvent takes from the harness only what is its to say.
func (h *harness) recordEvent(report *link.Report) {
	t, said := h.member(report.Task), report.Event
	if t == nil || !h.role.mayLog(said) {
		h.root.daemon.metrics.lost.Add(1)
		return
	}
	e := t.event(event.Harness, said.Operation, said.Resource, said.Reason, max(said.Version, 1))
	if e.Operation == event.Connect || e.Operation == event.Close {
		e.Component = event.Network
	}
	if e.Operation == event.Close {
		t.kernel.NoteCut()
	}
	if age := time.Since(said.Time); age > 0 && age < time.Minute {
		e.Time = said.Time
	}
	e.Capability, e.Request, e.Server, e.Recipient, e.Tenant = said.Capability, said.Request, said.Server, said.Recipient, t.template.Tenant
	e.Requested, e.Resolved, e.Outcome, e.Ran, e.Bytes, e.Labels = said.Requested, said.Resolved, said.Outcome, said.Ran, said.Bytes, said.Labels
	e.Records, e.Returned, e.Client, e.TraceID, e.SpanID = said.Records, said.Returned, said.Client, said.TraceID, said.SpanID
	e.HTTP, e.Host, e.Process = said.HTTP, said.Host, said.Process
	switch {
	case e.Reason == event.Granted && (e.Operation == event.Release || e.Operation == event.Ask):
	case h.role == forRequests:
		t.count(e.Reason)
	default:
		t.daemon.metrics.countCall(t, forTools, e.Reason)
	}
	t.record(e)
}

func (h *harness) answer(question *link.Report) {
	text, files, err := h.serve(question)
	order := &link.Order{ID: question.ID, Answer: &link.Answer{Text: text, Files: len(files)}}
	if err != nil {
		order.Answer.Error = refusalOf(err).Message
	}
	var fds []int
	for _, file := range files {
		defer file.Close()
		fds = append(fds, int(file.Fd()))
	}
	_ = h.order(order, fds...) // a harness that has gone needs no answer
}

func (h *harness) serve(q *link.Report) (text string, files []*os.File, err error) {
	if h.role == forRequests && q.Credential != "" {
		text, err = h.liveCredential(q.Credential)
		return text, nil, err
	} else if h.role == forRequests && q.Meet == nil {
		return "", nil, forbidden("that is for the harness of tools")
	}
	if name := cmp.Or(q.Launch, q.Secret); name != "" {
		server, err := h.liveServer(name)
		if err == nil && server.Credential != nil {
			text, err = readSecret(server.Credential)
		}
		if err == nil && q.Launch != "" {
			files, err = h.launchServer(server, text)
		}
		return text, files, err
	}
	t := h.member(q.Task)
	if t == nil {
		return "", nil, conflict("the task has ended")
	}
	switch {
	case q.Meet != nil:
		_, err = t.ratchet(meeting{Meeting: *q.Meet, fenced: h})
	case q.Spend != nil:
		err = t.spend(q.Spend)
	case q.Store != nil:
		text, err = t.storeResult(q.Store)
	case q.Fetch != nil:
		text, err = t.fetchResult(q.Fetch)
	}
	return text, nil, err
}

// liveServer returns a server for which the graph still has a tool.
func (h *harness) liveServer(name string) (*upstream.Server, error) {
	g := h.root.graph
	g.mu.Lock()
	defer g.mu.Unlock()
	server, known := h.root.daemon.config.Servers[name]
	if !known || h.root.ended != "" || !slices.Contains(h.root.template.Servers(g.labels), name) {
		return nil, forbidden("the task has no tool on the server %s", strictyaml.Quote(name))
	}
	return &server, nil
}

// liveCredential returns a secret for which the graph still has a capability.
func (h *harness) liveCredential(name string) (string, error) {
	root := h.root
	credential, live := root.daemon.config.Credentials[name], root.kernel.Live()
	for i, c := range root.template.Capabilities {
		if credential != nil && c.Credential == name && live>>i&1 != 0 && root.kernel.Remaining() > 0 {
			return readSecret(credential)
		}
	}
	return "", forbidden("the task has no capability with the credential %s", strictyaml.Quote(name))
}

// readSecret reads the file anew each time, so that a secret rotates with no restart.
func readSecret(c *upstream.Credential) (string, error) {
	text, err := strictyaml.ReadFile(c.File)
	if err != nil {
		return "", err
	}
	secret := string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if len(secret) < minSecret || len(secret) > 16<<10 || strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' }) {
		return "", fmt.Errorf("%s must hold one line of UTF-8, of %d bytes to 16 KiB", c.File, minSecret)
	}
	return secret, nil
}

// launchServer starts a command, and returns the harness's ends of its pipes.
func (h *harness) launchServer(s *upstream.Server, secret string) (_ []*os.File, err error) {
	if s.Command == nil {
		return nil, forbidden("that server has no command")
	}
	job := &launch.Job{Command: s.Command, User: serverUser, Dir: s.Dir, Write: s.Write, Env: map[string]string{"PATH": os.Getenv("PATH")}}
	maps.Copy(job.Env, s.Env)
	// A file that the command line names is meant to be seen, even under /tmp.
	job.Visible = slices.DeleteFunc(slices.Clone(s.Command), func(word string) bool { return !strings.HasPrefix(word, "/") })
	if s.User != "" {
		if job.User, err = sandbox.LookUpUser(s.User); err != nil {
			return nil, err
		}
	}
	if s.Credential != nil {
		job.Env[s.Credential.Env] = secret
	}

	templates := h.root.daemon.templates
	reach, err := templates.acquire(reachOf([]upstream.Server{*s}), nil)
	if err != nil {
		return nil, err
	}
	defer templates.release(reach)

	// One for each era of the protocol is all that a harness needs.
	actor := "server:" + s.Name
	h.launching.Lock()
	defer h.launching.Unlock()
	if running := slices.DeleteFunc(h.root.graph.helpersOf(h), func(p *helper) bool { return p.Actor != actor }); len(running) > 2 {
		running[0].stop()
	}
	stdin, toServer, inErr := os.Pipe()
	fromServer, stdout, outErr := os.Pipe()
	defer stdin.Close()
	defer stdout.Close()
	var p *helper
	if err = errors.Join(inErr, outErr); err == nil {
		if p, err = h.addHelper(actor, reach); err == nil {
			err = p.run(job, stdin, stdout, secret)
		}
	}
	if err != nil {
		_, _ = toServer.Close(), fromServer.Close()
		return nil, err
	}
	return []*os.File{toServer, fromServer}, nil
}

// spend keeps a rule's count of calls, for the next harness.
func (t *task) spend(s *link.Spend) error {
	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	rule := t.template.ToolRule(s.Rule)
	if rule == nil || t.ended != "" || s.Calls != 1 && s.Calls != -1 {
		return conflict("the task has ended, or has no such rule")
	}
	if t.Spent[rule.Name]+s.Calls > rule.MaxCalls {
		return forbidden("%s has had its %d call(s)", rule.Name, rule.MaxCalls)
	}
	return t.daemon.store.Spend(&t.Task, rule.Name, s.Calls)
}
