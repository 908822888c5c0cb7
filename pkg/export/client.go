package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzip" // twice the standard library's speed
)

const (
	requestTimeout = 30 * time.Second
	maxResponse    = 64 << 10
	maxRetryAfter  = time.Hour
	protobufType   = "application/x-protobuf"
)

// A client speaks OTLP over HTTP, one request at a time.
type client struct {
	url       string
	plain     bool
	transport http.RoundTripper
	zipper    *gzip.Writer // made on first use, as it holds a megabyte
}

// A statusError is an answer that is no success.
type statusError struct {
	code       int
	message    []byte
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	if len(e.message) == 0 {
		return fmt.Sprintf("HTTP status %d", e.code)
	}
	return fmt.Sprintf("HTTP status %d: %.200q", e.code, e.message)
}

// isRefusal reports whether the records could be what the receiver objects to.
func isRefusal(err error) bool {
	status, answered := errors.AsType[*statusError](err)
	if !answered {
		return false
	}
	switch status.code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, // as OTLP has it
		http.StatusUnauthorized, http.StatusNotFound, http.StatusRequestTimeout:
		return false
	}
	return status.code >= http.StatusBadRequest
}

// A receipt is a success, which may be partial.
type receipt struct {
	rejected uint64
	message  []byte
}

// post sends encoded records. It follows no redirect, which could lead the
// credential or the events elsewhere.
func (c *client) post(ctx context.Context, records []byte) (receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, c.body(records))
	if err != nil {
		return receipt{}, err
	}
	request.Header = http.Header{"Content-Type": {protobufType}, "User-Agent": {"papd"}}
	if !c.plain {
		request.Header.Set("Content-Encoding", "gzip")
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return receipt{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil {
		return receipt{}, err
	}
	return readAnswer(response, answer)
}

// body makes a new buffer each time, because a transport may still read it after it has answered.
func (c *client) body(records []byte) *bytes.Buffer {
	head := requestHead(len(records))
	if c.plain {
		return bytes.NewBuffer(append(head, records...))
	}
	if c.zipper == nil {
		c.zipper, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
	}
	body := new(bytes.Buffer)
	c.zipper.Reset(body)
	_, _ = c.zipper.Write(head) // a buffer takes everything
	_, _ = c.zipper.Write(records)
	_ = c.zipper.Close()
	return body
}

func readAnswer(response *http.Response, answer []byte) (r receipt, err error) {
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if kind != protobufType {
		answer = nil
	}
	if response.StatusCode/100 != 2 {
		failure := &statusError{code: response.StatusCode, retryAfter: retryAfter(response.Header.Get("Retry-After"))}
		if failure.code != http.StatusUnauthorized && failure.code != http.StatusForbidden { // these may quote the credential
			failure.message, _ = fieldOf(answer, statusMessage)
		}
		return r, failure
	}
	if kind == "text/html" { // many a web server says 200 to anything
		return r, errors.New("the answer is a web page, not OTLP; check the url")
	}
	partial, _ := fieldOf(answer, responsePartialSuccess)
	_, r.rejected = fieldOf(partial, partialRejected)
	r.message, _ = fieldOf(partial, partialMessage)
	return r, nil
}

// retryAfter reads a number of seconds, or a date.
func retryAfter(header string) (wait time.Duration) {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header); err == nil {
		wait = time.Until(date)
	}
	return min(max(wait, 0), maxRetryAfter)
}
