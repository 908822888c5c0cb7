package activity

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"math"
	"os"
	"syscall"

	"github.com/papd/papd/pkg/event"
)

// The index spreads the values of each field over a fixed number of buckets,
// and has an entry for every bucket of every finished segment, even an empty
// one. An entry's sum also covers its segment's inode, size and change time. So
// a query can tell an entry that is missing, damaged or stale from one that
// lists nothing, and then reads that segment in full.
const bucketsPerField = 64

type bucket int

// The first bucket of each field.
const (
	taskBuckets bucket = iota * bucketsPerField
	principalBuckets
	templateBuckets
	decisionBuckets
	bucketCount
)

// An indexKey is a field's value. Two that collide only make a query read more.
type indexKey struct {
	bucket bucket
	hash   uint32
}

func keyFor(field bucket, value []byte) indexKey {
	hash := crc32.ChecksumIEEE(value)
	return indexKey{field + bucket(hash%bucketsPerField), hash}
}

// everyLine is the key of a filter that has only a time. No entry lists it.
var everyLine = indexKey{bucket: decisionBuckets}

// indexKey returns the key of the field that is likely to select least.
func (m *matcher) indexKey() indexKey {
	switch {
	case m.Task != "":
		return keyFor(taskBuckets, []byte(m.Task))
	case m.Principal != "":
		return keyFor(principalBuckets, []byte(m.Principal))
	case m.Template != "":
		return keyFor(templateBuckets, []byte(m.Template))
	case m.Denied:
		return keyFor(decisionBuckets, []byte(event.Deny))
	}
	return everyLine
}

// An entry says where the keys of one bucket are in one segment.
type entry struct {
	bucket  bucket
	segment uint64
	latest  int64  // no event in the segment is from a later second
	keys    []byte // for each: its hash, the length of its spans, and those
}

// irregular is the latest of a segment with a corrupt line, which every query
// must meet and report.
const irregular = math.MaxInt64

func (e *entry) sum(segment os.FileInfo) int64 {
	stat := segment.Sys().(*syscall.Stat_t)
	var facts []byte
	for _, n := range [...]int64{int64(e.bucket), int64(e.segment), e.latest, int64(stat.Ino), stat.Size, stat.Ctim.Nano()} {
		facts = binary.AppendVarint(facts, n)
	}
	return int64(crc32.Update(crc32.ChecksumIEEE(facts), crc32.IEEETable, e.keys))
}

func (e *entry) spansOf(key indexKey) spans {
	for rest := e.keys; len(rest) > 0; {
		hash, length := binary.BigEndian.Uint32(rest), binary.BigEndian.Uint32(rest[4:])
		if hash == key.hash {
			return rest[8:][:length]
		}
		rest = rest[8+length:]
	}
	return nil
}

// entriesOf reads a segment, and returns an entry for each bucket.
func entriesOf(ctx context.Context, c *cursor) ([]entry, error) {
	var h head
	var start, latest int64
	lists := map[indexKey]*spanList{}
	add := func(field bucket, value []byte) {
		if len(value) > 0 {
			key := keyFor(field, value)
			if lists[key] == nil {
				lists[key] = &spanList{}
			}
			lists[key].add(start, c.offset)
		}
	}
	partial, err := c.readOn(ctx, func(record []byte, c *cursor) error {
		if h.read(record) != nil {
			latest = irregular
			return nil
		}
		add(taskBuckets, h.task)
		add(taskBuckets, h.graph)
		add(principalBuckets, person(h.principal))
		add(templateBuckets, h.template)
		if string(h.decision) == string(event.Deny) {
			add(decisionBuckets, h.decision)
		}
		start, latest = c.offset, max(latest, h.time.Unix())
		return nil
	})
	if len(partial) > 0 {
		latest = irregular
	}
	entries := make([]entry, bucketCount)
	for i := range entries {
		entries[i] = entry{bucket: bucket(i), segment: c.segment, latest: latest}
	}
	for key, list := range lists {
		e, s := &entries[key.bucket], list.finish()
		e.keys = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(e.keys, key.hash), uint32(len(s))), s...)
	}
	return entries, err
}
