// Package systemd connects the daemon to its service manager. Without one, it
// does nothing.
//
// This package is not promised to importers.
package systemd

import (
	"log/slog"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Ready says that the daemon is ready, and from then on answers the watchdog
// whenever check returns. Stopping ends that, and says that the daemon is on
// its way out.
func Ready(check func()) (stopping func()) {
	notify(daemon.SdNotifyReady)
	stopped := make(chan struct{})
	var watchdog sync.WaitGroup
	if interval, _ := daemon.SdWatchdogEnabled(false); interval > 0 {
		watchdog.Go(func() { answerWatchdog(interval, check, stopped) })
	}
	return func() {
		close(stopped)
		watchdog.Wait()
		notify(daemon.SdNotifyStopping)
	}
}

func answerWatchdog(interval time.Duration, check func(), stopped <-chan struct{}) {
	for ticks := time.Tick(interval / 3); ; {
		check()
		notify(daemon.SdNotifyWatchdog)
		select {
		case <-ticks:
		case <-stopped:
			return
		}
	}
}

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("notify systemd", "error", err)
	}
}
