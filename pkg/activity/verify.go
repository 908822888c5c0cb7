package activity

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

// A Verification checks a log against its checkpoints, one segment at a time.
// A daemon may be writing and pruning it meanwhile.
type Verification struct {
	Dir      string
	Key      Key
	Exported []Checkpoint // kept where whoever could change the log could not
	Found    func(Problem)
	Progress func(done, total int64) // in bytes
}

// A Verdict sums up a Verification.
type Verdict struct {
	Problems int       `json:"problems"`
	Records  uint64    `json:"records"`  // signed, and checked
	Pruned   uint64    `json:"pruned"`   // before those
	Unsigned uint64    `json:"unsigned"` // after those, from the last second of a daemon that runs or was killed
	Signed   time.Time `json:"signed,omitzero"`
}

// A Problem is one way in which the log is not what was signed.
type Problem struct {
	Kind    ProblemKind `json:"problem"`
	First   uint64      `json:"first,omitempty"` // the records' numbers
	Last    uint64      `json:"last,omitempty"`
	File    string      `json:"file,omitempty"`
	Line    int         `json:"line,omitempty"`
	Message string      `json:"message"`
}

// A ProblemKind is what was done to records.
type ProblemKind string

// The kinds.
const (
	Edited       ProblemKind = "edited"
	Removed      ProblemKind = "removed"
	Reordered    ProblemKind = "reordered"
	Added        ProblemKind = "added"
	Truncated    ProblemKind = "truncated"    // removed from the end
	Rewritten    ProblemKind = "rewritten"    // and signed again
	Unverifiable ProblemKind = "unverifiable" // the means to check them are gone
)

type verifier struct {
	Verification
	ctx     context.Context
	verdict Verdict
	newest  *header // when it began
	last    *tree   // after the segment before; nil if that is not known
	unmet   []Checkpoint
}

// Run returns an error only if it could not look.
func (v Verification) Run(ctx context.Context) (Verdict, error) {
	newest, err := newestHeader(v.Dir, v.Key)
	if newest == nil {
		return Verdict{}, errors.Join(err, errNoCheckpoint(v.Dir))
	} else if errors.Is(err, errOtherKey) || err != nil && !errors.As(err, new(damageError)) {
		return Verdict{}, fmt.Errorf("%s: %w", hashesPath(v.Dir, newest.segment), err)
	}
	r := &verifier{Verification: v, ctx: ctx, newest: newest, last: &tree{}, unmet: slices.Clone(v.Exported)}
	r.verdict.Pruned, r.verdict.Signed = newest.Pruned, newest.Time
	numbers, err := listFiles(v.Dir, segmentSuffix, hashesSuffix)
	if err != nil {
		return Verdict{}, err
	}
	ends := []int64{0}
	for i, n := range numbers {
		ends = append(ends, ends[i]+sizeOf(segmentPath(v.Dir, n)))
	}
	for i, n := range numbers {
		if err := r.checkSegment(n); err != nil {
			return r.verdict, err
		}
		v.Progress(ends[i+1], ends[len(numbers)])
	}
	r.checkEnd()
	return r.verdict, nil
}

func (r *verifier) report(p Problem, format string, args ...any) {
	p.Message = fmt.Sprintf(format, args...)
	r.verdict.Problems++
	r.Found(p)
}

// now returns the newest header, which a daemon may have changed since it began.
func (r *verifier) now() *header {
	if h, err := newestHeader(r.Dir, r.Key); h != nil && err == nil {
		r.verdict.Pruned = h.Pruned
		return h
	}
	return r.newest
}

// mayBeUnsigned reports whether a daemon can have left records after the newest checkpoint.
func (r *verifier) mayBeUnsigned() bool {
	return r.newest.state == stateOpen || r.now().Note != r.newest.Note
}

func (r *verifier) checkSegment(number uint64) error {
	if number > r.newest.segment {
		return r.checkUnsigned(number, r.mayBeUnsigned())
	}
	h, err := r.newest, error(nil)
	if number != h.segment || h.Note == "" {
		h, err = readHeader(r.Dir, number, r.Key)
	}
	var leaves []tlog.Hash
	if err == nil {
		leaves, err = h.readLeaves(r.Dir)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r.checkUnsigned(number, false)
	case errors.As(err, new(damageError)):
		r.last = nil
		r.report(Problem{Kind: Unverifiable, File: fileName(number, hashesSuffix)}, "%v", err)
		return nil
	case err != nil:
		return err
	}

	lines := newComparison(h.Before.Size, leaves)
	err = eachRecord(r.ctx, segmentPath(r.Dir, number), 0, lines.add)
	if unlessAbsent(err) != nil {
		return err
	} else if err != nil && h.Records <= r.now().Pruned {
		return nil
	}
	if r.checkTree(h, leaves) {
		if h == r.newest && r.mayBeUnsigned() {
			r.verdict.Unsigned += lines.dropUnsigned()
		}
		r.verdict.Records += uint64(len(leaves))
		for _, p := range lines.problems() {
			p.File = fileName(number, segmentSuffix)
			r.report(p, "%s", p.describe())
		}
	}
	return nil
}

// checkUnsigned looks at a segment that has no hashes.
func (r *verifier) checkUnsigned(number uint64, expected bool) error {
	var records uint64
	err := eachRecord(r.ctx, segmentPath(r.Dir, number), 0, func([]byte, *cursor) error { records++; return nil })
	if expected {
		r.verdict.Unsigned += records
	} else if records > 0 {
		r.last = nil
		r.report(Problem{Kind: Unverifiable, File: fileName(number, segmentSuffix)}, "nothing signs it: it was added, or %s was removed", fileName(number, hashesSuffix))
	}
	return unlessAbsent(err)
}

// checkTree reports whether a segment's hashes are those that were signed.
func (r *verifier) checkTree(h *header, leaves []tlog.Hash) bool {
	p := Problem{File: fileName(h.segment, hashesSuffix), First: h.Before.Size + 1, Last: h.Records}
	t, reached := h.Before.clone(), map[uint64]tlog.Hash{}
	for i := 0; ; i++ {
		if slices.ContainsFunc(r.unmet, func(c Checkpoint) bool { return c.Records == t.Size }) {
			reached[t.Size] = t.root()
		}
		if i == len(leaves) {
			break
		}
		t.add(leaves[i])
	}
	before := r.last
	if r.last = &h.After; t.Size != h.Records || t.root() != h.Root {
		p.Kind = Unverifiable
		r.report(p, "these are not the hashes that were signed, so %s can't be checked", recordRange(p.First, p.Last))
		return false
	}

	switch {
	case before == nil:
	case h.Before.Size > before.Size && h.Before.Size > r.now().Pruned:
		gone := Problem{Kind: Removed, First: max(before.Size, r.verdict.Pruned) + 1, Last: h.Before.Size}
		r.report(gone, "%s, before %s", gone.describe(), fileName(h.segment, segmentSuffix))
	case h.Before.Size <= before.Size && h.Before.root() != before.root():
		p.Kind = Rewritten
		r.report(p, "it does not go on from the segment before")
	}
	r.unmet = slices.DeleteFunc(r.unmet, func(c Checkpoint) bool {
		root, met := reached[c.Records]
		if met && root != c.Root {
			r.report(Problem{Kind: Rewritten, First: 1, Last: c.Records}, "%s: not what %s signed; the log was changed and signed again", recordRange(1, c.Records), c.name())
		}
		return met
	})
	return true
}

func (r *verifier) checkEnd() {
	if r.newest.state == stateContinued {
		r.report(Problem{Kind: Truncated, First: r.newest.Records + 1}, "the segments after %s were removed", fileName(r.newest.segment, segmentSuffix))
	}
	for _, c := range r.unmet {
		switch {
		case c.Records > r.newest.Records && r.newest.Note != "":
			p := Problem{Kind: Truncated, First: r.newest.Records + 1, Last: c.Records}
			r.report(p, "the log is truncated: it lacks %s, which %s covers", recordRange(p.First, p.Last), c.name())
		case c.Records <= r.verdict.Pruned:
			r.report(Problem{Kind: Unverifiable}, "%s covers only records that retention has removed; use a newer one", c.name())
		default:
			r.report(Problem{Kind: Unverifiable}, "%s ends in a part of the log that is missing or damaged", c.name())
		}
	}
}

func (c *Checkpoint) name() string { return "the checkpoint of " + c.Time.Format(time.RFC3339) }

func (p Problem) describe() string {
	switch {
	case p.Kind == Added:
		return "this line was added"
	case p.First == p.Last:
		return fmt.Sprintf("%s was %s", recordRange(p.First, p.Last), p.Kind)
	}
	return fmt.Sprintf("%s were %s", recordRange(p.First, p.Last), p.Kind)
}
