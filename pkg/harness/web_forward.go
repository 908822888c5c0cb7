package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/upstream"
)

// forward sends a granted request, relays its response, and logs how that went.
func (r *webRequest) forward() {
	defer r.finish() // also when the proxy panics, as it does to break a response off
	if r.in.ContentLength != 0 {
		defer r.watchUpload()()
	}
	proxy := httputil.ReverseProxy{
		Rewrite: r.rewrite, Transport: r, BufferPool: &buffers, ErrorLog: quiet,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			r.failure.Store(&err)
			r.refuse(r.explain())
		},
	}
	// The server would else guess a type where the site gave none.
	r.w.Header()["Content-Type"] = nil
	proxy.ServeHTTP(flushing{r.w}, r.in)
}

// watchUpload lets a body be sent while the response arrives, and a transition end the wait for it.
func (r *webRequest) watchUpload() (done func()) {
	control, interrupted := http.NewResponseController(r.w), make(chan struct{})
	_ = control.EnableFullDuplex()
	stop := context.AfterFunc(r.ctx, func() {
		defer close(interrupted)
		if r.isRevoked() {
			_ = control.SetReadDeadline(time.Now())
		}
	})
	return func() {
		if !stop() {
			<-interrupted
		}
		if r.in.ProtoMajor == 1 && control.Flush() == nil {
			_ = r.in.Body.Close() // a full-duplex handler must, or the next request is misread
		}
	}
}

// isRevoked reports whether papd has cut the request short.
func (r *webRequest) isRevoked() bool {
	_, ok := errors.AsType[*denial](context.Cause(r.ctx))
	return ok
}

// rewrite makes the site's request from the frozen one.
func (r *webRequest) rewrite(p *httputil.ProxyRequest) {
	out, frozen := p.Out, &r.frozen
	path, _ := url.PathUnescape(frozen.Path.String())
	out.URL = &url.URL{Scheme: frozen.Scheme(), Host: frozen.Authority(), Path: path, RawPath: frozen.Path.String(), RawQuery: frozen.Query}
	out.Host, out.Trailer = "", nil
	dropHeaders(out.Header, redirecting...)
	out.Header.Del("Expect")
	// Any other protocol, such as h2c, could carry further requests unseen.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		dropHeaders(out.Header, "upgrade", "connection")
	}
	if out.Body != nil {
		out.Body = &meter{ReadCloser: out.Body, r: r, count: &r.sent, outward: true}
		// A server that expects no body here would read it as the next request.
		out.Close = frozen.Method == http.MethodGet || frozen.Method == http.MethodHead || frozen.Method == http.MethodOptions
	}
}

// RoundTrip is the proxy's way to the site. It returns only what the task may see.
func (r *webRequest) RoundTrip(out *http.Request) (*http.Response, error) {
	credential, classifies := r.h.credentials[r.ruling.Credential], len(r.classifiers()) > 0
	looks := classifies || r.ruling.Credential != ""
	if looks {
		upstream.AskForPlain(out.Header)
	}
	if classifies { // in small enough pieces, nothing has a label
		dropHeaders(out.Header, "range", "request-range", "if-range")
	}
	if r.ruling.Credential != "" {
		if err := credential.add(r.ctx, out); err != nil {
			return nil, &denial{event.UpstreamFailed, err.Error()}
		}
	}
	transport := r.h.transports.best
	if r.in.ProtoMajor == 1 {
		transport = r.h.transports.http1
	} else if !r.frozen.TLS {
		transport = r.h.transports.clearHTTP2
	}
	// The proxy's context would pass a 1xx response on, ahead of any label.
	response, err := transport.RoundTrip(out.WithContext(r.ctx))
	if err != nil {
		return nil, err
	}
	if r.status = response.StatusCode; looks {
		err = upstream.Decode(response)
	}
	if err == nil && credential != nil {
		credential.hide(response)
	}
	if err == nil {
		err = r.screen(response)
	}
	if err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	if conn, ok := response.Body.(io.ReadWriteCloser); ok {
		context.AfterFunc(r.ctx, func() { _ = conn.Close() })
		response.Body = &switched{conn, r}
	} else {
		response.Body = &meter{ReadCloser: response.Body, r: r, count: &r.received}
	}
	return response, nil
}

// A credential is one that the harness adds to requests.
type credential struct {
	upstream.Credential
	secret *upstream.Secret
}

// add puts the secret in the place of any that the task sent.
func (c *credential) add(ctx context.Context, out *http.Request) error {
	if c == nil || !c.IsFor(out.URL.Hostname()) {
		return errors.New("the configuration has no such credential for this host")
	}
	dropHeaders(out.Header, authenticating...)
	dropHeaders(out.Header, c.Header)
	parameters := authenticatingParameters
	if strings.EqualFold(c.Header, "X-Goog-Api-Key") { // elsewhere this name is too common
		parameters = append([]string{"key"}, parameters...)
	}
	out.URL.RawQuery = withoutParameters(out.URL.RawQuery, parameters...)
	return c.secret.Authorize(ctx, out.Header, c.Header)
}

// hide keeps the secret from the task, and any session that it has opened.
func (c *credential) hide(response *http.Response) {
	if response.StatusCode == http.StatusUnauthorized {
		c.secret.Forget()
	}
	response.Header.Del("Set-Cookie")
	c.secret.ScrubResponse(response)
}

// explain words the failure with nothing that the site said, which may be protected.
func (r *webRequest) explain() (*denial, event.Ran) {
	err, ran := *r.failure.Load(), event.RanUnknown
	if r.status != 0 {
		ran = event.RanYes
	}
	failed := func(text string) *denial { return &denial{event.UpstreamFailed, text} }
	if d, ok := errors.AsType[*denial](errors.Join(err, context.Cause(r.ctx))); ok {
		return d, ran
	} else if r.in.Context().Err() != nil {
		return &denial{event.Cancelled, "the request was cancelled"}, ran
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		return failed("the name has no address that the rule opens; a private one needs allow_private"), event.RanNo
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failed("the site's certificate can't be verified; for a private CA, set trust_roots in papd's configuration"), event.RanNo
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return failed("the site can't be reached: " + op.Err.Error()), event.RanNo
	} else if errors.Is(err, upstream.ErrEncoded) {
		return failed(upstream.ErrEncoded.Error()), ran
	}
	return failed("the connection to the site broke"), ran
}

func (r *webRequest) finish() {
	r.h.held.Add(-r.held)
	r.h.mu.Lock()
	if r.labels = r.h.labels; r.answered {
		r.conn.answering--
	}
	r.h.mu.Unlock()
	e := r.event(event.Granted)
	e.Operation, e.HTTP.Status, e.Labels, e.Outcome = event.Release, r.status, r.met, "ok"
	e.Bytes = event.Bytes{Sent: r.sent.Load(), Received: r.received.Load()}
	if r.status >= http.StatusBadRequest {
		e.Outcome = "error"
	}
	if cause := context.Cause(r.ctx); r.status == http.StatusSwitchingProtocols && cause != nil {
		r.failure.CompareAndSwap(nil, &cause)
	}
	if r.failure.Load() != nil {
		d, ran := r.explain()
		if e.Outcome = "cancelled"; d.reason != event.Cancelled { // a task may stop listening
			e.Reason, e.Ran, e.Outcome = d.reason, ran, ""
		}
	}
	r.log(e, e.Reason != event.Granted)
}

// A meter counts a body. What goes outward stops at a transition that revokes the
// request: a fence cancels before it acknowledges, so later bytes are seen to be late.
type meter struct {
	io.ReadCloser
	r       *webRequest
	count   *atomic.Uint64
	outward bool
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if m.outward && m.r.ctx.Err() != nil {
		return 0, m.r.ctx.Err()
	}
	m.count.Add(uint64(n))
	if errors.Is(err, io.EOF) && m.r.isRevoked() { // the site may have stopped only because it was cut off
		err = context.Cause(m.r.ctx)
	}
	if err != nil && !m.outward && !errors.Is(err, io.EOF) {
		m.r.failure.Store(new(err))
	}
	return n, err
}

// switched is the site's end of a WebSocket.
type switched struct {
	io.ReadWriteCloser
	r *webRequest
}

func (s *switched) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	s.r.received.Add(uint64(n))
	return n, err
}

func (s *switched) Write(p []byte) (int, error) {
	if err := s.r.ctx.Err(); err != nil {
		return 0, err
	}
	s.r.sent.Add(uint64(len(p)))
	return s.ReadWriteCloser.Write(p)
}

// flushing sends each piece of a response as it comes. The proxy would by itself only
// if the length is unknown, or else at the cost of a write for the header alone.
type flushing struct{ http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.ResponseWriter.Write(p)
	f.ResponseWriter.(http.Flusher).Flush()
	return n, err
}

func (f flushing) Unwrap() http.ResponseWriter { return f.ResponseWriter }

const bufferBytes = 32 << 10

type bufferPool struct{ pool sync.Pool }

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferBytes]byte) }}}

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[bufferBytes]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
