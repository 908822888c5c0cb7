package activity

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// signDelay is how long a written record may wait to be synced and signed.
const signDelay = time.Second

// A run is records that were written to one segment, and are not yet signed.
type run struct {
	segment uint64
	leaves  []byte // their hashes
	end     int64  // the offset after them
}

func (r *run) add(hash tlog.Hash) { r.leaves = append(r.leaves, hash[:]...) }

// A signer puts written records on the disk, then their hashes, and then a
// checkpoint. In that order, no crash leaves a signature on what is not there.
// It works beside the writer, which never waits for it.
type signer struct {
	dir     string
	changed chan struct{} // says that a segment is finished

	mu      sync.Mutex
	written []run
	timer   *time.Timer // nil unless it is running
	failure error       // the timer's, until it has been reported

	work    sync.Mutex // for the rest; taken before mu
	public  Key
	private note.Signer
	head    *header  // the newest; nil until the log is resumed, and once it is closed
	file    *os.File // that it is in
	taken   []run    // from written, and kept until they are signed
}

// note takes records that have just been written.
func (s *signer) note(r run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.written) - 1; last >= 0 && s.written[last].segment == r.segment {
		s.written[last].leaves, s.written[last].end = append(s.written[last].leaves, r.leaves...), r.end
	} else {
		s.written = append(s.written, r)
	}
	s.signLater()
}

// signLater needs mu.
func (s *signer) signLater() {
	if s.timer != nil {
		return
	}
	s.timer = time.AfterFunc(signDelay, func() {
		s.mu.Lock()
		s.timer = nil
		s.mu.Unlock()
		if err := s.sign(); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.failure = err
			s.signLater()
		}
	})
}

// lastFailure returns, once, the error of signing in the background.
func (s *signer) lastFailure() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err, s.failure = s.failure, nil
	return err
}

// sign signs all that has been noted.
func (s *signer) sign() error {
	s.work.Lock()
	defer s.work.Unlock()
	return s.signNoted()
}

// prune puts in the checkpoint that retention is about to remove the oldest records.
func (s *signer) prune(records uint64) error {
	s.work.Lock()
	defer s.work.Unlock()
	_ = s.signNoted() // on a full disk it is the pruning that makes room for that
	next := *s.head
	next.Pruned = records
	return s.rewrite(next)
}

// newest returns the header in use, or nil.
func (s *signer) newest() *header {
	s.work.Lock()
	defer s.work.Unlock()
	return s.head
}

// close signs that nothing follows, unless something unsigned does.
func (s *signer) close() error {
	s.work.Lock()
	defer s.work.Unlock()
	if s.head == nil {
		return nil
	}
	err := s.signNoted()
	if err == nil {
		next := *s.head
		next.state, next.Time = stateClosed, time.Now()
		err = s.rewrite(next)
	}
	s.head = nil
	return errors.Join(err, s.file.Sync(), s.file.Close())
}

// The methods below need work.

func (s *signer) signNoted() error {
	s.mu.Lock()
	s.taken, s.written = append(s.taken, s.written...), nil
	s.mu.Unlock()
	if s.head == nil || len(s.taken) == 0 {
		return nil
	}
	if err := s.syncSegments(s.taken...); err != nil {
		return err
	}
	for len(s.taken) > 0 {
		if err := s.signRun(s.taken[0], time.Now()); err != nil {
			return err
		}
		s.taken[0], s.taken = run{}, s.taken[1:]
	}
	return nil
}

func (s *signer) syncSegments(runs ...run) (err error) {
	for i, r := range runs {
		if i == 0 || r.segment != runs[i-1].segment {
			err = errors.Join(err, unlessAbsent(syncPath(segmentPath(s.dir, r.segment))))
		}
	}
	return errors.Join(err, syncPath(s.dir))
}

// signRun leaves the new checkpoint for a later sync: without it, the records
// are signed again when the log is next opened.
func (s *signer) signRun(r run, now time.Time) error {
	if r.segment != s.head.segment {
		if err := s.begin(r.segment, *s.head); err != nil {
			return err
		}
	}
	next := *s.head
	next.After, next.offset, next.Time = next.After.clone(), r.end, now
	if _, err := s.file.WriteAt(r.leaves, next.leafOffset(next.After.Size)); err != nil {
		return err
	}
	for leaves := r.leaves; len(leaves) > 0; leaves = leaves[tlog.HashSize:] {
		next.After.add(tlog.Hash(leaves))
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	return s.rewrite(next)
}

// begin makes a segment's hashes file, which goes on from last, and only then
// has the one before say so.
func (s *signer) begin(segment uint64, last header) error {
	next := last
	next.segment, next.Before, next.state, next.offset = segment, last.After, stateOpen, 0
	block, err := next.block(s.private)
	if err == nil {
		err = WriteWhole(hashesPath(s.dir, segment), block)
	}
	if err == nil && s.head != nil {
		last.state = stateContinued
		err = errors.Join(s.rewrite(last), s.file.Sync())
	}
	if err != nil {
		return err
	}
	defer poke(s.changed)
	return s.use(&next)
}

// use makes h the header to rewrite.
func (s *signer) use(h *header) error {
	file, err := os.OpenFile(hashesPath(s.dir, h.segment), os.O_RDWR, 0)
	if err == nil {
		_ = s.file.Close() // it is synced, or there is none
		s.head, s.file = h, file
	}
	return err
}

func (s *signer) rewrite(next header) error {
	block, err := next.block(s.private)
	if err == nil {
		err = locked(s.file, syscall.LOCK_EX, s.file.WriteAt, block)
	}
	if err == nil {
		s.head = &next
	}
	return err
}

// poke wakes whoever waits on c, now or when it next does.
func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
