package cgroup

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A Watcher tells when cgroups fill or empty, with one descriptor for them all.
type Watcher struct {
	fd   int
	file *os.File

	mu      sync.Mutex
	changed map[int]func()
}

// NewWatcher starts a watcher.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w", err)
	}
	w := &Watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), changed: map[int]func(){}}
	go w.run()
	return w, nil
}

// Watch calls changed, which must not block, whenever d may have filled or
// emptied, until stop is called.
func (w *Watcher) Watch(d Dir, changed func()) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	watch, err := unix.InotifyAddWatch(w.fd, d.file("cgroup.events"), unix.IN_MODIFY)
	if err != nil {
		return nil, fmt.Errorf("watch %s (see fs.inotify.max_user_watches): %w", d, err)
	}
	w.changed[watch] = changed
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if _, watching := w.changed[watch]; watching {
			delete(w.changed, watch)
			_, _ = unix.InotifyRmWatch(w.fd, uint32(watch))
		}
	}, nil
}

func (w *Watcher) run() {
	buffer := make([]byte, 256*unix.SizeofInotifyEvent)
	for {
		n, err := w.file.Read(buffer)
		if err != nil {
			return
		}
		w.mu.Lock()
		// Events on files carry no name, so they are all of one size.
		for events := buffer[:n]; len(events) > 0; events = events[unix.SizeofInotifyEvent:] {
			w.notify(int(int32(binary.NativeEndian.Uint32(events))))
		}
		w.mu.Unlock()
	}
}

func (w *Watcher) notify(watch int) {
	const overflow = -1
	if watch == overflow {
		for _, changed := range w.changed {
			changed()
		}
	} else if changed := w.changed[watch]; changed != nil {
		changed()
	}
}

// Close stops all watches.
func (w *Watcher) Close() error {
	w.mu.Lock()
	clear(w.changed)
	w.mu.Unlock()
	return w.file.Close()
}
