package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
)

var errStopping = &client.Error{Status: http.StatusServiceUnavailable, Message: "the daemon is stopping"}

func refuse(status int, format string, args []any) error {
	return &client.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args) }
func forbidden(format string, args ...any) error  { return refuse(http.StatusForbidden, format, args) }
func notFound(format string, args ...any) error   { return refuse(http.StatusNotFound, format, args) }
func conflict(format string, args ...any) error   { return refuse(http.StatusConflict, format, args) }
func overLimit(format string, args ...any) error {
	return refuse(http.StatusTooManyRequests, format, args)
}

func errLiveTasks(count int) error {
	return conflict("%d task(s) still live; let them finish, or end them with --force", count)
}

// refusalOf turns an error into an answer. One that is papd's own is also logged.
func refusalOf(err error) *client.Error {
	answer := &client.Error{Status: http.StatusInternalServerError, Message: err.Error()}
	var known *client.Error
	switch {
	case errors.As(err, &known):
		answer.Status = known.Status
		return answer
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		answer.Status = http.StatusInsufficientStorage
		answer.Message = "papd does nothing that it can't record; free some disk: " + answer.Message
	}
	slog.Error("a request failed", "error", answer.Message)
	return answer
}

// turnAway answers a connection that will not be served, and closes it.
func turnAway(conn net.Conn, err error) {
	refusal := refusalOf(err)
	body, _ := json.Marshal(refusal) // a string always encodes
	response := http.Response{
		StatusCode: refusal.Status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
	go func() {
		// A client that is still writing would see only a reset.
		_ = conn.SetDeadline(time.Now().Add(50 * time.Millisecond))
		_, _ = conn.Read(make([]byte, 4096))
		_ = conn.SetDeadline(time.Now().Add(50 * time.Millisecond))
		_ = response.Write(conn)
		_ = conn.Close()
	}()
}
