package systemd

import (
	"log/slog"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// LogToJournal gives messages their priority in the journal, if that is where
// stderr goes, and reports whether it is.
func LogToJournal() bool {
	toJournal, _ := journal.StderrIsJournalStream()
	if toJournal {
		slog.SetDefault(slog.New(newJournalHandler(journal.Send)))
	}
	return toJournal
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
	message = strings.ReplaceAll(message, "\x7f", `\x7f`) // the one control that slog leaves
	priority := journal.PriInfo
	switch level {
	case "level=WARN":
		priority = journal.PriWarning
	case "level=ERROR":
		priority = journal.PriErr
	}
	return len(line), send(message, priority, map[string]string{"SYSLOG_IDENTIFIER": "papd"})
}
