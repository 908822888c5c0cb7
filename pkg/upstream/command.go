package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
)

// maxInterim is how many messages may wait for a call whose client is slow. More
// are dropped, so that it holds up no other call.
const maxInterim = 256

// A command is a server on the other end of two pipes.
type command struct {
	conn    *Conn
	in      *os.File
	writing chan struct{} // a lock that a cancelled call can stop waiting for

	mu      sync.Mutex
	pending []*waiter // oldest first
}

type waiter struct {
	*exchange
	// The rest is under command.mu.
	woken   chan struct{}
	interim []mcp.Message
	reply   *mcp.Message
	failure *Failure
}

func startCommand(c *Conn) (*command, error) {
	in, out, secret, err := c.upstream.needs.Launch(c.ctx)
	if err != nil {
		return nil, err
	} else if secret != "" {
		c.upstream.secret.learn(secret)
	}
	s := &command{conn: c, in: in, writing: make(chan struct{}, 1)}
	context.AfterFunc(c.ctx, func() { _, _ = in.Close(), out.Close() })
	go s.read(bufio.NewReaderSize(out, 64<<10))
	return s, nil
}

func (s *command) read(out *bufio.Reader) {
	for {
		line, err := mcp.ReadLine(out, s.conn.upstream.MaxResponse)
		if tooLarge, ok := errors.AsType[*mcp.TooLargeError](err); ok {
			s.failOne(tooLarge.Ends, unreadable(err))
			continue
		} else if err != nil {
			break
		}
		// A line that is no message is dropped: servers print all sorts.
		if m, err := s.conn.parse(line); err == nil {
			s.deliver(m)
		} else if m.ID != nil && m.Method == "" {
			s.failOne(m.ID, failed(event.RanUnknown, "its response is malformed"))
		}
	}
	s.conn.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.pending {
		w.end(nil, failed(event.RanUnknown, "it exited; the daemon's log has what it printed"))
	}
}

func (w *waiter) end(reply *mcp.Message, failure *Failure) {
	if w.reply == nil && w.failure == nil {
		w.reply, w.failure = reply, failure
	}
	w.wake()
}

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// failOne fails the call whose id is in text, or else the only one that waits.
func (s *command) failOne(text []byte, failure *Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := slices.DeleteFunc(slices.Clone(s.pending), func(w *waiter) bool { return w.endless })
	if at := slices.IndexFunc(calls, func(w *waiter) bool { return bytes.Contains(text, w.message.ID) }); at >= 0 {
		calls[at].end(nil, failure)
	} else if len(calls) == 1 {
		calls[0].end(nil, failure)
	}
}

func (s *command) deliver(m mcp.Message) {
	if m.IsResponse() && !s.conn.wasIssued(m.ID) {
		s.failOne(nil, failed(event.RanUnknown, "it answered with an id that it was not given"))
		return
	}
	s.mu.Lock()
	at := slices.IndexFunc(s.pending, func(w *waiter) bool {
		if m.IsResponse() {
			return bytes.Equal(w.message.ID, m.ID)
		}
		return m.Method != "ping" && w.wants(m) && w.reply == nil && len(w.interim) < maxInterim
	})
	if at >= 0 {
		if w := s.pending[at]; m.IsResponse() {
			w.end(&m, nil)
		} else {
			w.interim = append(w.interim, m)
			w.wake()
		}
	}
	s.mu.Unlock()
	if at < 0 {
		s.conn.unasked(m)
	}
}

func (s *command) exchange(ctx context.Context, x *exchange) (mcp.Message, error) {
	w := &waiter{exchange: x, woken: make(chan struct{}, 1)}
	s.mu.Lock()
	s.pending = append(s.pending, w)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pending = slices.DeleteFunc(s.pending, func(other *waiter) bool { return other == w })
	}()
	if err := s.send(ctx, x.message); err != nil {
		return mcp.Message{}, err
	}
	for {
		select {
		case <-ctx.Done():
			return mcp.Message{}, failed(event.RanUnknown, "the call was cut short")
		case <-w.woken:
		}
		s.mu.Lock()
		interim, reply, failure := w.interim, w.reply, w.failure
		w.interim = nil
		s.mu.Unlock()
		for _, m := range interim {
			x.interim(m, true)
		}
		if reply != nil {
			return *reply, nil
		} else if failure != nil {
			return mcp.Message{}, failure
		}
	}
}

func (s *command) send(ctx context.Context, m mcp.Message) error {
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return failed(event.RanNo, "the call was cut short")
	}
	// Half a line can't be taken back, so this doesn't end with ctx.
	_ = s.in.SetWriteDeadline(time.Now().Add(s.conn.upstream.Timeout)) // if it is closed, the write says so
	if _, err := s.in.Write(m.Line()); err != nil {
		s.conn.close()
		failure := failed(event.RanNo, "it exited, or stopped reading; the daemon's log has what it printed")
		failure.stale = !errors.Is(err, os.ErrDeadlineExceeded)
		return failure
	}
	return nil
}
