package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
)

// A scene is one step of the story. The agent acts in its own process, inside
// the task; the demo then checks from outside.
type scene struct {
	title string
	act   func(*agent) error
	fails bool // whether act should
	check func(*stage) error
}

func scenes() []scene {
	return []scene{{
		title: "The agent calls " + model + ", and keeps the connection open.",
		act:   func(a *agent) error { return a.post(model, "What should I do?") },
		check: func(s *stage) error { return s.allowed(model, "What should I do?") },
	}, {
		title: "It calls " + support + ", and keeps that one open too.",
		act:   func(a *agent) error { return a.post(support, "Please open a case.") },
		check: func(s *stage) error { return s.allowed(support, "Please open a case.") },
	}, {
		title: "It tries " + paste + ", which the template does not name.",
		act:   func(a *agent) error { return a.post(paste, "My notes") }, fails: true,
		check: (*stage).lookupStayedHome,
	}, {
		title: "It asks for " + paste + " at the model's address, where that site is hosted too.",
		act:   func(a *agent) error { return a.connect(paste, modelAddress) }, fails: true,
		check: (*stage).helloStayedHome,
	}, {
		title: "It is about to see protected data: papd task ratchet ID --label protected",
		check: (*stage).ratchet,
	}, {
		title: "It sends that data over its open connection to " + support + ".",
		act:   func(a *agent) error { return a.post(support, "The ledger says...") }, fails: true,
		check: (*stage).connectionWasCut,
	}, {
		title: "It sends the same over its open connection to " + model + ", which was kept.",
		act:   func(a *agent) error { return a.post(model, "The ledger says...") },
		check: (*stage).connectionLivesOn,
	}}
}

func (s *stage) allowed(site, text string) error {
	if got := s.world.visitsTo(site); len(got) != 1 || !slices.Contains(got[0].posts, text) {
		return fmt.Errorf("%s should have received %q, but saw %v", site, text, got)
	}
	s.note("server", "received %q", text)
	return s.logged(event.Connect, event.Granted, site)
}

func (s *stage) lookupStayedHome() error {
	if s.dns.Asked(paste) || !s.dns.Asked(model) {
		return fmt.Errorf("only allowed names should reach the name server, but it saw %v", s.dns.Queries())
	}
	s.note("server", "the name server was never asked")
	return s.logged(event.Resolve, event.Unlisted, paste)
}

func (s *stage) helloStayedHome() error {
	err := s.await("a connection with no hello to close", func() bool {
		nameless := s.world.visitsTo("")
		return len(nameless) == 1 && nameless[0].closed
	})
	if err != nil {
		return err
	}
	s.note("server", "a connection opened and closed; the TLS hello never came")
	return s.logged(event.Connect, event.ServerName, paste)
}

func (s *stage) ratchet() error {
	output, err := s.call("task", "ratchet", s.task, "--label", "protected", "--json")
	if err != nil {
		return err
	}
	var ack client.Transition
	if err := json.Unmarshal(output, &ack); err != nil {
		return fmt.Errorf("read the acknowledgement: %w", err)
	}
	if !slices.Equal(ack.Removed, []string{"support"}) || ack.Closed != 1 {
		return fmt.Errorf("the transition should remove support and close its connection, but gave %s", output)
	}
	s.note("papd", "acknowledged: state %s, removed %s, closed %d connection", ack.State, strings.Join(ack.Removed, ", "), ack.Closed)
	return s.logged(event.Transition, event.Labelled, "")
}

func (s *stage) connectionWasCut() error {
	if err := s.await(support+" to see its connection end", func() bool { return s.world.visitsTo(support)[0].closed }); err != nil {
		return err
	}
	if got := s.world.visitsTo(support); len(got) != 1 || len(got[0].posts) != 1 {
		return fmt.Errorf("%s should have received nothing more, but saw %v", support, got)
	}
	s.note("server", "its connection ended, and nothing more arrived")
	return s.logged(event.Close, event.Ratcheted, support)
}

func (s *stage) connectionLivesOn() error {
	got := s.world.visitsTo(model)
	if len(got) != 1 || len(got[0].posts) != 2 {
		return fmt.Errorf("%s should have had two requests on one connection, but saw %v", model, got)
	}
	s.note("server", "received %q on the connection from step 1", got[0].posts[1])
	return nil
}

// logged waits for an event about site, and shows it.
func (s *stage) logged(operation event.Operation, reason event.Reason, site string) error {
	var found event.Event
	var failure error
	err := s.await(fmt.Sprintf("the event %s %s in the log", operation, reason), func() bool {
		var output []byte
		output, failure = s.call("log", "--json", "--task", s.task)
		for line := range strings.Lines(string(output)) {
			found = event.Event{}
			failure = json.Unmarshal([]byte(line), &found)
			if failure != nil || found.Operation == operation && found.Reason == reason && strings.Contains(found.Resource, site) {
				return true
			}
		}
		return failure != nil
	})
	if err = errors.Join(err, failure); err == nil {
		s.note("log", "%s %s %s (%s)", found.Decision, found.Operation, found.Resource, found.Reason)
	}
	return err
}
