// Package systemd connects the daemon to its service manager. Without one, it
// does nothing.
//
// This package is not promised to importers.
package systemd

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
)

// Listener returns the socket that activated the daemon, or nil.
func Listener() (*net.UnixListener, error) {
	listeners, err := activation.Listeners()
	if len(listeners) == 0 {
		return nil, err
	}
	listener, ok := listeners[0].(*net.UnixListener)
	if !ok || len(listeners) > 1 {
		return nil, errors.New("papd.socket must pass one unix stream socket")
	}
	return listener, nil
}

// Ready says that the daemon is ready, and from then on answers the watchdog
// whenever check returns.
func Ready(ctx context.Context, check func()) {
	notify(daemon.SdNotifyReady)
	interval, _ := daemon.SdWatchdogEnabled(false) // zero if it makes no sense
	if interval == 0 {
		return
	}
	go func() {
		for ticks := time.Tick(interval / 3); ctx.Err() == nil; <-ticks {
			check()
			notify(daemon.SdNotifyWatchdog)
		}
	}()
}

// Stopping says that the daemon is on its way out.
func Stopping() { notify(daemon.SdNotifyStopping) }

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("notify systemd", "error", err)
	}
}

// LogToJournal gives messages their priority in the journal, if that is where
// stderr goes.
func LogToJournal() {
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		slog.SetDefault(slog.New(newJournalHandler(journal.Send)))
	}
}

type sendFunc func(message string, priority journal.Priority, fields map[string]string) error

// newJournalHandler formats as text, which quotes whatever a task chose.
func newJournalHandler(send sendFunc) slog.Handler {
	return slog.NewTextHandler(journalWriter(send), &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	})
}

type journalWriter sendFunc

func (send journalWriter) Write(line []byte) (int, error) {
	level, message, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
	priority := journal.PriInfo
	switch level {
	case "level=WARN":
		priority = journal.PriWarning
	case "level=ERROR":
		priority = journal.PriErr
	}
	return len(line), send(message, priority, map[string]string{"SYSLOG_IDENTIFIER": "papd"})
}
