package export

import (
	"bytes"
	"slices"
	"time"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

// fullBatch is the size, before compression, at which a batch is sent without waiting.
const fullBatch = 2 << 20

// A batch holds encoded records, any run of which can be sent as a request.
type batch struct {
	encoded message
	records []record
}

// A record is one event in a batch.
type record struct {
	start, end int // in encoded
	time       time.Time
	next       activity.Position
}

// run returns the encoding of consecutive records.
func (b *batch) run(records []record) []byte {
	return b.encoded[records[0].start:records[len(records)-1].end]
}

func (b *batch) add(logRecord message, at time.Time, next activity.Position) {
	start := len(b.encoded)
	if start > fullBatch/32 { // it is likely to fill, and growing by steps would cost more than encoding
		b.encoded = slices.Grow(b.encoded, fullBatch+fullBatch/32-start)
	}
	b.encoded.bytes(scopeLogsRecords, logRecord)
	b.records = append(b.records, record{start, len(b.encoded), at, next})
}

// lenient takes any text that the log can hold.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// An encoder turns lines of the log into LogRecords.
type encoder struct {
	asOCSF     bool
	event      event.Event
	translator ocsf
	record     message
}

// encode returns a line's record, which is good until the next call, and its time.
func (c *encoder) encode(line []byte) (message, time.Time, error) {
	if !utf8.Valid(line) { // papd wrote no such line, but a receiver would refuse its whole batch
		line = bytes.ToValidUTF8(line, []byte("\ufffd"))
	}
	c.event, c.record = event.Event{}, c.record[:0]
	if err := jsonv2.Unmarshal(line, &c.event, lenient); err != nil {
		return nil, time.Time{}, err
	}
	if c.asOCSF {
		line = c.translator.translate(&c.event, line)
	}
	c.record.logRecord(&c.event, line)
	return c.record, c.event.Time, nil
}
