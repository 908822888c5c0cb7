package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A hashes file is a header, and then the hash of each record in its segment.
// The header is one block that is rewritten in place, which a full disk allows.
const (
	hashesFormat = 1
	headerBytes  = 4096
)

type header struct {
	Format int    `json:"format"`
	Before tree   `json:"before"` // the segment
	After  tree   `json:"after"`  // its last signed record
	Signed string `json:"checkpoint"`

	segment    uint64
	Checkpoint `json:"-"`
}

// A damageError says that a hashes file could be read, and is not as papd left it.
type damageError struct{ error }

func (e damageError) Unwrap() error { return e.error }

// block returns h as it is stored, with a new signature.
func (h *header) block(key note.Signer) ([]byte, error) {
	h.Records, h.Root = h.After.Size, h.After.root()
	if err := h.sign(key); err != nil {
		return nil, err
	}
	h.Format, h.Signed = hashesFormat, h.Note
	text, err := json.Marshal(h)
	if len(text) >= headerBytes {
		return nil, fmt.Errorf("a checkpoint of %d bytes does not fit in its block", len(text))
	}
	return slices.Concat(text, bytes.Repeat([]byte(" "), headerBytes-len(text)-1), []byte("\n")), err
}

// leafOffset is where the hash of the record after so many goes.
func (h *header) leafOffset(records uint64) int64 {
	return headerBytes + int64(records-h.Before.Size)*tlog.HashSize
}

// locked keeps a reader from seeing half of a header's rewriting.
func locked(file *os.File, how int, access func([]byte, int64) (int, error), block []byte) error {
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return err
	}
	_, err := access(block, 0)
	return errors.Join(err, syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
}

// readHeader returns a segment's header, if key signed it.
func readHeader(dir string, segment uint64, key Key) (*header, error) {
	file, err := os.Open(hashesPath(dir, segment))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	block := make([]byte, headerBytes)
	if err := locked(file, syscall.LOCK_SH, file.ReadAt, block); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	h := &header{segment: segment}
	err = json.Unmarshal(block, h)
	if h.Format > hashesFormat {
		return nil, fmt.Errorf("%s is in format %d, and this papd reads format %d; run the papd that wrote it", file.Name(), h.Format, hashesFormat)
	}
	if err == nil {
		if h.Checkpoint, err = ParseCheckpoint([]byte(h.Signed), key); err != nil {
			return nil, damageError{fmt.Errorf("its checkpoint is of no use: %w", err)}
		}
	}
	if err != nil || !h.Before.wellFormed() || !h.After.wellFormed() || h.Before.Size > h.Records || h.After.Size != h.Records || h.After.root() != h.Root {
		return nil, damageError{errors.New("its header is damaged")}
	}
	return h, nil
}

// readLeaves returns the hashes that h's checkpoint covers, or as many as are there.
func (h *header) readLeaves(dir string) ([]tlog.Hash, error) {
	text, err := os.ReadFile(hashesPath(dir, h.segment))
	text = text[min(len(text), headerBytes):]
	leaves := make([]tlog.Hash, min(uint64(len(text)/tlog.HashSize), h.Records-h.Before.Size))
	for i := range leaves {
		copy(leaves[i][:], text[i*tlog.HashSize:])
	}
	return leaves, err
}

// newestHeader returns the last header in dir, or nil if there is none. With an
// error it has only its segment.
func newestHeader(dir string, key Key) (*header, error) {
	var h *header
	for {
		numbers, err := listFiles(dir, hashesSuffix)
		if len(numbers) == 0 || h != nil && h.segment == numbers[len(numbers)-1] {
			return h, err
		}
		number := numbers[len(numbers)-1]
		if h, err = readHeader(dir, number, key); err != nil {
			return &header{segment: number}, err
		} else if h.state != stateContinued { // else the daemon may just have gone on
			return h, nil
		}
	}
}

// LastCheckpoint returns the newest checkpoint of the log in dir.
func LastCheckpoint(dir string, key Key) (Checkpoint, error) {
	h, err := newestHeader(dir, key)
	if h == nil {
		return Checkpoint{}, errors.Join(err, errNoCheckpoint(dir))
	} else if err != nil {
		return Checkpoint{}, fmt.Errorf("%s: %w", hashesPath(dir, h.segment), err)
	}
	return h.Checkpoint, nil
}

func errNoCheckpoint(dir string) error {
	return fmt.Errorf("%s has no checkpoint: its %s files were removed, or it is from an older papd and is signed when the daemon next starts", dir, hashesSuffix)
}
