package systemd

import (
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"
)

func TestJournalEntries(t *testing.T) {
	var got []string
	logger := slog.New(newJournalHandler(func(message string, priority journal.Priority, fields map[string]string) error {
		got = append(got, fmt.Sprintf("%s<%d> %s", fields["SYSLOG_IDENTIFIER"], priority, message))
		return nil
	}))
	logger.Debug("unsaid")
	logger.Info("ready", "version", "1")
	logger.With("task", "a1").Warn("slow down")
	logger.Error("failed", "name", "two\nlines \x1b[31m")
	logger.Info("chosen", "a", "\x7f", "b", "\u009b2J\u202e\xff")

	want := []string{
		`papd<6> msg=ready version=1`,
		`papd<4> msg="slow down" task=a1`,
		`papd<3> msg=failed name="two\nlines \x1b[31m"`,
		`papd<6> msg=chosen a=\x7f b="\u009b2J\u202e\xff"`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// JOURNAL_STREAM is inherited, also by a process whose stderr goes elsewhere.
func TestOnlyAJournalStreamGoesToTheJournal(t *testing.T) {
	before := slog.Default()
	defer slog.SetDefault(before)
	defer log.SetOutput(log.Writer()) // SetDefault redirects that package too
	var stderr unix.Stat_t
	check(t, unix.Fstat(int(os.Stderr.Fd()), &stderr))

	t.Setenv("JOURNAL_STREAM", fmt.Sprint(stderr.Dev, ":", stderr.Ino+1))
	if LogToJournal() || slog.Default() != before {
		t.Error("another stream was taken for stderr")
	}
	t.Setenv("JOURNAL_STREAM", fmt.Sprint(stderr.Dev, ":", stderr.Ino))
	if !LogToJournal() || slog.Default() == before {
		t.Error("stderr was not seen to be the journal")
	}
}
