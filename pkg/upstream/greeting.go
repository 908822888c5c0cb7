package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

const (
	// probeWait is how long a server that may not know server/discover is given to say so.
	probeWait = 5 * time.Second
	// listenWait is how long a call waits for a stream of changes to open.
	listenWait       = time.Second
	maxSubscriptions = 256
)

// greet opens a connection, trying one era and then the other.
func (u *Upstream) greet(first Era) (c *Conn, err error) {
	var firstErr error
	for _, era := range []Era{first, 1 - first} {
		if c == nil || c.ctx.Err() != nil { // some servers die of what they don't know
			if c, err = u.dial(); err != nil {
				return nil, err
			}
		}
		if c.era = era; era == ModernEra {
			err = c.discover()
		} else {
			err = c.initialize()
		}
		if err == nil {
			return c, nil
		} else if era == LegacyEra {
			firstErr = err
		}
		if failure, ok := errors.AsType[*Failure](err); ok && era == LegacyEra && failure.Ran == event.RanUnknown {
			break // a modern server would have refused, not hung or died
		}
	}
	c.close()
	return nil, firstErr
}

func (u *Upstream) dial() (c *Conn, err error) {
	c = u.newConn()
	switch {
	case u.API != "":
		c.transport = &api{conn: c}
	case u.URL != "":
		c.transport = &streamable{conn: c}
	default:
		c.transport, err = startCommand(c)
	}
	return c, err
}

func (c *Conn) discover() error {
	c.version = mcp.Modern
	ctx, cancel := context.WithTimeout(c.ctx, probeWait)
	defer cancel()
	reply, err := c.request(ctx, &Request{Method: "server/discover"})
	if err != nil {
		return err
	}
	versions, _ := rawjson.List(reply.Body.Get("supportedVersions"))
	if !slices.ContainsFunc(versions, func(v rawjson.Value) bool { return rawjson.Plain(v) == mcp.Modern }) {
		return errors.New("it does not speak MCP " + mcp.Modern)
	}
	c.capabilities = reply.Body.Object("capabilities")
	var wanted rawjson.Object
	for _, list := range []string{"tools", "prompts", "resources"} {
		if c.capabilities.Object(list).IsTrue("listChanged") {
			wanted = wanted.With(list+"ListChanged", rawjson.Of(true))
		}
	}
	if wanted != nil {
		c.listen(wanted)
	}
	return nil
}

func (c *Conn) initialize() error {
	c.version = ""
	needs := &c.upstream.needs
	reply, err := c.request(c.ctx, &Request{Method: "initialize", Params: rawjson.Object{
		{Name: "protocolVersion", Value: rawjson.Quote(mcp.Legacy)},
		{Name: "capabilities", Value: needs.Questions.Value()},
		{Name: "clientInfo", Value: mcp.Identity},
	}})
	if err != nil {
		return err
	}
	if c.version = reply.Body.Text("protocolVersion"); !slices.Contains(mcp.Versions[1:], c.version) {
		return errors.New("it speaks no revision of MCP that papd does")
	}
	c.capabilities = reply.Body.Object("capabilities")
	c.notify("notifications/initialized", nil)
	if stream, ok := c.transport.(*streamable); ok {
		stream.openChanges()
	}
	if needs.Logging && c.capabilities.Get("logging") != nil {
		// The harness filters for each caller.
		_, err = c.request(c.ctx, &Request{Method: "logging/setLevel", Params: rawjson.Object{{Name: "level", Value: rawjson.Quote("debug")}}})
	}
	return err
}

// listen opens a modern server's stream of changes, for as long as the connection lasts.
func (c *Conn) listen(wanted rawjson.Object) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = c.request(c.ctx, &Request{Method: mcp.Listen, Params: rawjson.Object{{Name: "notifications", Value: wanted.Value()}}, endless: true})
	}()
	select {
	case <-c.acknowledged:
	case <-ended:
	case <-time.After(listenWait):
	}
}

// subscribe asks for a resource's changes, once for all callers.
func (c *Conn) subscribe(ctx context.Context, r *Request) (mcp.Message, error) {
	uri := r.Params.Text("uri")
	c.mu.Lock()
	known, full := c.subscribed[uri], len(c.subscribed) >= maxSubscriptions
	if !full {
		c.subscribed[uri] = true
	}
	c.mu.Unlock()
	switch {
	case full && !known:
		return mcp.Message{}, &Failure{Reason: event.Limit, Ran: event.RanNo, Text: "it has as many subscriptions as it may"}
	case c.era == LegacyEra:
		return c.request(ctx, r)
	case !known:
		c.listen(rawjson.Object{{Name: "resourceSubscriptions", Value: rawjson.Of([]string{uri})}})
	}
	return mcp.Message{}, nil
}
