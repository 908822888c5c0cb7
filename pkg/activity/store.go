package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/papd/papd/pkg/event"
)

// segmentBytes bounds what a query reads without the index.
const segmentBytes = 16 << 20

// A store appends whole lines to the newest segment. One goroutine at a time
// may use it; its signer works beside that.
type store struct {
	path    string
	dir     *os.File // locked; nil once it is closed
	signer  *signer
	file    *os.File // nil until it has resumed
	number  uint64
	size    int64  // of its whole lines
	records uint64 // in the whole log
	limit   int64
	torn    bool // the file ends in part of a line
	down    downtime
}

func openStore(path string) (*store, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w; stop the daemon that uses it, or choose another state_dir", path, err), dir.Close())
	}
	return &store{path: path, dir: dir, limit: segmentBytes, signer: &signer{dir: path, changed: make(chan struct{}, 1)}}, nil
}

// resume makes the store ready to append. On a full disk it is tried again later.
func (s *store) resume() error {
	if s.dir == nil {
		return os.ErrClosed
	}
	numbers, err := listFiles(s.path, segmentSuffix)
	if err != nil {
		return err
	}
	var written time.Time
	// A power loss just after a roll can tear the segment before the last, too.
	for _, number := range numbers[max(len(numbers)-2, 0):] {
		written = lastWrite(segmentPath(s.path, number))
		if err := repair(segmentPath(s.path, number)); err != nil {
			return err
		}
	}
	down, err := s.signer.resume(numbers, written)
	if err != nil {
		return err
	}
	newest := s.signer.newest()
	if from := down.period.From; !from.IsZero() {
		down.period = event.Period{From: from.UTC(), To: time.Now().UTC()}
	}
	s.down, s.number, s.records = down, newest.segment, newest.Records
	s.size = sizeOf(segmentPath(s.path, s.number))
	s.file, err = openSegment(segmentPath(s.path, s.number))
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
	if err := s.makeRoom(len(lines)); err != nil {
		return 0, err
	}
	n, err := s.file.Write(lines)
	whole := bytes.LastIndexByte(lines[:n], '\n') + 1
	s.size += int64(whole)
	written := run{segment: s.number, end: s.size}
	for line := range bytes.Lines(lines[:whole]) {
		written.add(tlog.RecordHash(line[:len(line)-1]))
		s.records++
	}
	if whole > 0 {
		s.signer.note(written)
	}
	if err != nil {
		s.torn = whole < n
		return whole, errors.Join(err, s.mend())
	}
	return n, nil
}

// makeRoom starts a new segment if this one is too full for so many bytes more,
// or someone else has changed it. Whoever clears a full disk may well delete it,
// and a line that was added must not pass for one that is yet to be signed.
func (s *store) makeRoom(more int) error {
	if err := s.mend(); err != nil {
		return err
	}
	var info syscall.Stat_t
	if err := syscall.Fstat(int(s.file.Fd()), &info); err != nil {
		return &os.PathError{Op: "stat", Path: s.file.Name(), Err: err}
	}
	if full := s.size > 0 && s.size+int64(more) > s.limit; full || info.Nlink == 0 || info.Size != s.size {
		return s.roll()
	}
	return nil
}

// mend removes the part of a line that a failed write left.
func (s *store) mend() error {
	if !s.torn {
		return nil
	}
	err := s.file.Truncate(s.size)
	s.torn = err != nil
	return err
}

func (s *store) roll() error {
	next, err := openSegment(segmentPath(s.path, s.number+1))
	if err != nil {
		return err
	}
	_ = s.file.Close() // the signer's sync reports what this could
	s.file, s.number, s.size = next, s.number+1, 0
	s.signer.note(run{segment: s.number})
	return nil
}

func (s *store) close() error {
	err := s.signer.close()
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	defer func() { s.dir = nil }()
	return errors.Join(err, s.dir.Close())
}
