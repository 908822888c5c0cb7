package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// A Failure is a call that brought no response. Its text has nothing of what
// the server sent, which may be protected.
type Failure struct {
	Reason event.Reason
	Ran    event.Ran
	Text   string
	// stale is set if a new connection may do better.
	stale bool
}

func (f *Failure) Error() string { return f.Text }

func failed(ran event.Ran, format string, args ...any) *Failure {
	return &Failure{Reason: event.UpstreamFailed, Ran: ran, Text: fmt.Sprintf(format, args...)}
}

// unreadable describes an error met while a response was being read.
func unreadable(err error) *Failure {
	if tooLarge, ok := errors.AsType[*mcp.TooLargeError](err); ok {
		return &Failure{Reason: event.TooLarge, Ran: event.RanYes, Text: fmt.Sprintf("its response is over max_response, %d bytes", tooLarge.Limit)}
	}
	return failed(event.RanUnknown, "its response broke off")
}

// Needs is what an Upstream needs from the harness.
type Needs struct {
	// Launch starts a command, and returns its input and output, and any secret that it was given.
	Launch func(context.Context) (in, out *os.File, secret string, err error)
	// Secret reads the credential's file.
	Secret func(context.Context) (string, error)
	// Changed is told of a changed list, or with its URI of a changed resource.
	Changed func(method, uri string)
	HTTP    http.RoundTripper
	// Questions are the client capabilities to declare to a server with sessions.
	Questions rawjson.Object
	Logging   bool
}

// An Era is a way of speaking MCP.
type Era int

// The eras. A caller of AnyEra takes whichever is open.
const (
	LegacyEra Era = iota
	ModernEra
	AnyEra
)

// An Upstream is one server, which is started or called on first use.
type Upstream struct {
	Server
	needs  Needs
	secret *Secret

	opening chan struct{} // a lock that a cancelled call can stop waiting for
	conns   [2]atomic.Pointer[Conn]
}

// New returns an Upstream that has not been contacted yet.
func New(server Server, needs Needs) *Upstream {
	u := &Upstream{Server: server, needs: needs, opening: make(chan struct{}, 1)}
	u.secret = NewSecret(server.Credential, &u.needs)
	return u
}

// Connect returns an open connection, in the caller's era if the server has it.
func (u *Upstream) Connect(ctx context.Context, era Era) (*Conn, error) {
	if c := u.open(era); c != nil {
		return c, nil
	}
	// The opening belongs to no one call, so that one giving up fails no other.
	opened := make(chan error, 1)
	select {
	case u.opening <- struct{}{}:
		go func() {
			defer func() { <-u.opening }()
			opened <- u.openAnew(era)
		}()
	case <-ctx.Done():
		return nil, failed(event.RanNo, "it was still starting")
	}
	select {
	case err := <-opened:
		if c := u.open(era); err != nil || c != nil {
			return c, err
		}
		return nil, failed(event.RanNo, "it ended as soon as it had started")
	case <-ctx.Done():
		return nil, failed(event.RanNo, "it was still starting")
	}
}

func (u *Upstream) open(era Era) *Conn {
	// Only a server's questions lose in translation, so only they earn a second connection.
	either := era == AnyEra || len(u.needs.Questions) == 0
	for i := range u.conns {
		if c := u.conns[i].Load(); c != nil && c.ctx.Err() == nil && (either || Era(i) == era) {
			return c
		}
	}
	return nil
}

func (u *Upstream) openAnew(era Era) error {
	if u.open(era) != nil {
		return nil
	}
	era %= AnyEra
	c, err := u.greet(era)
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failed(event.RanNo, "%s", failure.Text)
	} else if err != nil {
		return failed(event.RanNo, "%v", err)
	}
	// A server with one era serves both, on the connection that it has.
	if older := u.conns[c.era].Load(); c.era != era && older != nil && older.ctx.Err() == nil {
		c.close()
		c = older
	}
	u.conns[era].Store(c)
	u.conns[c.era].Store(c)
	return nil
}

// Do sends a request on c, or if that has gone stale on a new connection.
func (u *Upstream) Do(ctx context.Context, c *Conn, r *Request) (mcp.Message, error) {
	reply, err := c.do(ctx, r)
	if failure, ok := errors.AsType[*Failure](err); ok && failure.stale {
		if c, err = u.Connect(ctx, c.era); err == nil {
			return c.do(ctx, r)
		}
	}
	return reply, err
}
