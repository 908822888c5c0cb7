package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	segmentBytes = 64 << 20
	// syncDelay is how long a written line may wait for its fsync to start.
	syncDelay = time.Second
)

func segmentPath(dir string, number uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%08d.jsonl", number))
}

// listSegments returns the numbers of the segments in dir, oldest first.
func listSegments(dir string) ([]uint64, error) {
	entries, err := os.ReadDir(dir)
	var numbers []uint64
	for _, entry := range entries {
		n, err := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ".jsonl"), 10, 63)
		if err == nil && segmentPath("", n) == entry.Name() {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// A store appends whole lines to the newest segment. One goroutine at a time
// may call append or close; syncing goes on beside them.
type store struct {
	dir    *os.File // locked
	file   *os.File
	number uint64
	limit  int64
	torn   bool // the file ends in part of a line

	syncs    sync.WaitGroup
	syncSoon atomic.Bool   // a sync of file is waiting for its time
	closing  chan struct{} // makes it give up
	failure  atomic.Pointer[error]
}

func openStore(path string) (*store, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s := &store{dir: dir, limit: segmentBytes, closing: make(chan struct{})}
	if err := s.resume(); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return s, nil
}

func (s *store) resume() error {
	if err := syscall.Flock(int(s.dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("locking %s: %w; stop the daemon that uses it, or choose another state_dir", s.dir.Name(), err)
	}
	numbers, err := listSegments(s.dir.Name())
	if err != nil {
		return err
	}
	s.number = 1
	// A power loss just after a roll can tear the segment before the last, too.
	for _, s.number = range numbers[max(len(numbers)-2, 0):] {
		if err := repair(segmentPath(s.dir.Name(), s.number)); err != nil {
			return err
		}
	}
	s.file, err = openSegment(segmentPath(s.dir.Name(), s.number))
	return err
}

func openSegment(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
}

// repair ends a segment's last line if only its newline is missing, and
// otherwise removes what there is of it.
func repair(path string) error {
	f, err := openSegment(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	whole, size, err := lastLineEnd(f)
	if err != nil || whole == size {
		return err
	}
	tail := make([]byte, min(size-whole, maxLineBytes))
	if _, err := f.ReadAt(tail, whole); err != nil {
		return err
	}
	if json.Valid(tail) {
		_, err = f.WriteString("\n")
		return err
	}
	return f.Truncate(whole)
}

// lastLineEnd returns the offset after f's last newline, and f's size.
func lastLineEnd(f *os.File) (end, size int64, err error) {
	info, err := f.Stat()
	if err != nil {
		return 0, 0, err
	}
	buf := make([]byte, 4096)
	for end = info.Size(); end > 0; {
		block := buf[:min(end, int64(len(buf)))]
		end -= int64(len(block))
		if _, err := f.ReadAt(block, end); err != nil {
			return 0, 0, err
		}
		if i := bytes.LastIndexByte(block, '\n'); i >= 0 {
			return end + int64(i) + 1, info.Size(), nil
		}
	}
	return 0, info.Size(), nil
}

// append returns how many bytes of lines it wrote. After a failure the whole
// lines among them stay, since a reader may have seen them.
func (s *store) append(lines []byte) (int, error) {
	if err := s.mend(); err != nil {
		return 0, err
	}
	var info syscall.Stat_t
	if err := syscall.Fstat(int(s.file.Fd()), &info); err != nil {
		return 0, &os.PathError{Op: "stat", Path: s.file.Name(), Err: err}
	}
	// Whoever clears a full disk may well delete the segment in use.
	if full := info.Size > 0 && info.Size+int64(len(lines)) > s.limit; full || info.Nlink == 0 {
		if err := s.roll(); err != nil {
			return 0, err
		}
	}
	n, err := s.file.Write(lines)
	if n > 0 {
		s.syncLater()
	}
	if err != nil {
		whole := bytes.LastIndexByte(lines[:n], '\n') + 1
		s.torn = whole < n
		return whole, errors.Join(err, s.mend())
	}
	return n, nil
}

// mend removes the part of a line that a failed write left.
func (s *store) mend() error {
	if !s.torn {
		return nil
	}
	end, _, err := lastLineEnd(s.file)
	if err == nil {
		err = s.file.Truncate(end)
	}
	s.torn = err != nil
	return err
}

func (s *store) roll() error {
	next, err := openSegment(segmentPath(s.dir.Name(), s.number+1))
	if err != nil {
		return err
	}
	old := s.file
	s.file, s.number = next, s.number+1
	s.syncs.Go(func() { s.note(errors.Join(old.Sync(), old.Close())) })
	s.syncSoon.Store(false) // the one that is waiting is for old
	return nil
}

func (s *store) syncLater() {
	if s.syncSoon.Swap(true) {
		return
	}
	file := s.file
	s.syncs.Go(func() {
		select {
		case <-s.closing:
		case <-time.After(syncDelay):
			s.syncSoon.Store(false)
			if err := file.Sync(); !errors.Is(err, os.ErrClosed) { // a roll syncs what it closes
				s.note(errors.Join(err, s.dir.Sync()))
			}
		}
	})
}

func (s *store) note(err error) {
	if err != nil {
		s.failure.Store(&err)
	}
}

// syncFailure returns, once, the error of a background sync.
func (s *store) syncFailure() error {
	if err := s.failure.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (s *store) close() error {
	close(s.closing)
	s.syncs.Wait()
	return errors.Join(s.syncFailure(), s.file.Sync(), s.file.Close(), s.dir.Sync(), s.dir.Close())
}
