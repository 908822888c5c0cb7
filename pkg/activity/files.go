package activity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Each number in the log's directory has these two files.
const (
	segmentSuffix = ".jsonl"
	hashesSuffix  = ".hashes"
)

func fileName(number uint64, suffix string) string { return fmt.Sprintf("%08d%s", number, suffix) }

func segmentPath(dir string, number uint64) string {
	return filepath.Join(dir, fileName(number, segmentSuffix))
}

func hashesPath(dir string, number uint64) string {
	return filepath.Join(dir, fileName(number, hashesSuffix))
}

// listFiles returns the numbers that have a file with one of the suffixes, oldest first.
func listFiles(dir string, suffixes ...string) ([]uint64, error) {
	entries, err := os.ReadDir(dir)
	var numbers []uint64
	for _, entry := range entries {
		suffix := filepath.Ext(entry.Name())
		n, err := strconv.ParseUint(strings.TrimSuffix(entry.Name(), suffix), 10, 63)
		if err == nil && slices.Contains(suffixes, suffix) && fileName(n, suffix) == entry.Name() {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), err
}

// sizeOf returns a file's size, or zero if there is none.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

// lastWrite returns when the first of the files that is there was written, or zero.
func lastWrite(paths ...string) time.Time {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// WriteWhole puts a file on the disk, for root alone, so that no crash leaves part of it.
func WriteWhole(path string, text []byte) error {
	draft := path + ".new"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return errors.Join(os.Rename(draft, path), syncPath(filepath.Dir(path)))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// unlessAbsent drops the error of a file that is not there.
func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
