package activity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// The index is only ever a hint, so it is never synced, and any fault in it is
// mended by making it anew. Its format's version is in its name.
const (
	indexName   = "index-1.sqlite"
	indexSchema = `
		PRAGMA synchronous = OFF;
		CREATE TABLE IF NOT EXISTS entries (
			segment INTEGER, bucket INTEGER, sum INTEGER, latest INTEGER, keys BLOB,
			PRIMARY KEY (bucket, segment)
		)`
	// indexWait is how long a reader and a writer wait for each other.
	indexWait = 2 * time.Second
)

func indexPath(dir string) string { return filepath.Join(dir, indexName) }

// allButLast returns the segments that are finished.
func allButLast(segments []uint64) []uint64 { return segments[:max(len(segments)-1, 0)] }

type index struct {
	*sqlite3.Conn
	dir string
}

// withIndex opens the index only for as long as it is used, so that an idle
// daemon does not hold its memory.
func withIndex(dir string, flags sqlite3.OpenFlag, use func(index) error) (err error) {
	// The library panics when SQLite runs out of memory, as a damaged file can make it.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%w: %v", sqlite3.CORRUPT, fault)
		}
	}()
	conn, err := sqlite3.OpenFlags(indexPath(dir), flags)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// Few pages are read twice, and fresh memory costs more than they do.
	if err := errors.Join(conn.BusyTimeout(indexWait), conn.Exec("PRAGMA cache_size = 16; PRAGMA cache_spill = OFF")); err != nil {
		return err
	}
	return use(index{conn, dir})
}

// eachEntry visits a bucket's entries, and says of each whether it can be
// believed. An entry is valid only during the call.
func (x index) eachEntry(b bucket, visit func(e *entry, current bool)) error {
	rows, _, err := x.Prepare("SELECT segment, sum, latest, keys FROM entries WHERE bucket = ?")
	if err != nil {
		return err
	}
	if err := rows.BindInt(1, int(b)); err != nil {
		return errors.Join(err, rows.Close())
	}
	for rows.Step() {
		e := entry{b, uint64(rows.ColumnInt64(0)), rows.ColumnInt64(2), rows.ColumnRawBlob(3)}
		segment, err := os.Stat(segmentPath(x.dir, e.segment))
		visit(&e, err == nil && e.sum(segment) == rows.ColumnInt64(1))
	}
	return errors.Join(rows.Err(), rows.Close())
}

// plan returns what m needs of the segments that the index knows, and whether
// it knows them all.
func (m *matcher) plan(dir string, finished []uint64) (plan map[uint64]spans, whole bool) {
	plan, key, known := map[uint64]spans{}, m.indexKey(), map[uint64]bool{}
	_ = withIndex(dir, sqlite3.OPEN_READWRITE, func(x index) error { // what it can't say is read from the segments
		return x.eachEntry(key.bucket, func(e *entry, current bool) {
			if _, listed := slices.BinarySearch(finished, e.segment); !listed || !current {
				return
			}
			switch known[e.segment] = true; {
			case e.latest < m.Since.Unix():
				plan[e.segment] = nil
			case e.latest != irregular && key != everyLine:
				plan[e.segment] = slices.Clone(e.spansOf(key))
			}
		})
	})
	return plan, len(known) == len(finished)
}

// Reindex makes the index of the log in dir anew, and returns how many segments it covers.
func Reindex(ctx context.Context, dir string) (int, error) {
	segments, err := listFiles(dir, segmentSuffix)
	if err != nil {
		return 0, err
	}
	return len(allButLast(segments)), rebuildIndex(ctx, dir, allButLast(segments))
}

// updateIndex indexes the finished segments that have no good entry in a bucket.
func updateIndex(ctx context.Context, dir string, b bucket) error {
	segments, err := listFiles(dir, segmentSuffix)
	if err != nil || len(segments) < 2 {
		return err
	}
	err = fillIndex(ctx, dir, allButLast(segments), b)
	if errors.Is(err, sqlite3.BUSY) || errors.Is(err, sqlite3.FULL) || !errors.As(err, new(sqlite3.ErrorCode)) {
		return err
	}
	return rebuildIndex(ctx, dir, allButLast(segments))
}

func rebuildIndex(ctx context.Context, dir string, finished []uint64) error {
	if err := errors.Join(unlessAbsent(os.Remove(indexPath(dir)+"-journal")), unlessAbsent(os.Remove(indexPath(dir)))); err != nil {
		return err
	}
	return fillIndex(ctx, dir, finished, taskBuckets)
}

func fillIndex(ctx context.Context, dir string, finished []uint64, b bucket) error {
	// SQLite would make it readable to all.
	if file, err := os.OpenFile(indexPath(dir), os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	}
	return withIndex(dir, sqlite3.OPEN_READWRITE, func(x index) error {
		if err := x.Exec(indexSchema); err != nil {
			return err
		}
		known, pruned := map[uint64]bool{}, false
		err := x.eachEntry(b, func(e *entry, current bool) {
			known[e.segment], pruned = current, pruned || len(finished) > 0 && e.segment < finished[0]
		})
		if err == nil && pruned {
			err = x.Exec(fmt.Sprint("DELETE FROM entries WHERE segment < ", finished[0]))
		}
		for _, segment := range slices.Backward(finished) { // the newest are asked for most
			if err == nil && !known[segment] {
				err = unlessAbsent(x.add(ctx, segment))
			}
		}
		return err
	})
}

func (x index) add(ctx context.Context, number uint64) (err error) {
	file, err := os.Open(segmentPath(x.dir, number))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	segment, err := file.Stat() // first, so that a change while it is read shows
	if err != nil {
		return err
	}
	entries, err := entriesOf(ctx, &cursor{file: file, segment: number})
	if err != nil {
		return err
	}
	transaction, err := x.BeginImmediate()
	if err != nil {
		return err
	}
	defer transaction.End(&err)
	insert, _, err := x.Prepare("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)")
	if err != nil {
		return err
	}
	defer func() { _ = insert.Close() }()
	for _, e := range entries {
		err := errors.Join(insert.BindInt64(1, int64(number)), insert.BindInt(2, int(e.bucket)),
			insert.BindInt64(3, e.sum(segment)), insert.BindInt64(4, e.latest), insert.BindBlob(5, e.keys), insert.Exec())
		if err != nil {
			return err
		}
	}
	return nil
}
