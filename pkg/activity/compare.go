package activity

import (
	"cmp"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A comparison finds the fewest changes that turn a segment's signed records
// into the lines that it has.
type comparison struct {
	before uint64      // the records in earlier segments
	leaves []tlog.Hash // of the signed ones
	seen   []bool
	places map[tlog.Hash][]int // in leaves; made at the first surprise
	next   int                 // the place of the record that should come next
	lines  []foundLine
}

type foundLine struct {
	number int
	place  int    // in leaves, or -1
	seq    uint64 // that it claims, if it has no place
}

func newComparison(before uint64, leaves []tlog.Hash) *comparison {
	return &comparison{before: before, leaves: leaves, seen: make([]bool, len(leaves)), lines: make([]foundLine, 0, len(leaves))}
}

func (c *comparison) add(record []byte, at *cursor) error {
	line := foundLine{number: at.lines, place: c.placeOf(tlog.RecordHash(record))}
	if line.place < 0 {
		line.seq = seqOf(record)
	} else {
		c.seen[line.place], c.next = true, line.place+1
	}
	c.lines = append(c.lines, line)
	return nil
}

func (c *comparison) placeOf(hash tlog.Hash) int {
	if c.next < len(c.leaves) && c.leaves[c.next] == hash && !c.seen[c.next] {
		return c.next
	}
	if c.places == nil {
		c.places = map[tlog.Hash][]int{}
		for place, leaf := range c.leaves {
			c.places[leaf] = append(c.places[leaf], place)
		}
	}
	// Only records from before they had numbers can be alike.
	for places := c.places[hash]; len(places) > 0; places = places[1:] {
		if !c.seen[places[0]] {
			c.places[hash] = places[1:]
			return places[0]
		}
	}
	return -1
}

// dropUnsigned forgets the last lines if they can be later than all that is signed.
func (c *comparison) dropUnsigned() (dropped uint64) {
	complete := len(c.leaves) == 0 || c.seen[len(c.leaves)-1]
	for _, line := range slices.Backward(c.lines) {
		if later := line.seq > c.before+uint64(len(c.leaves)) || line.seq == 0 && complete; line.place >= 0 || !later {
			break
		}
		dropped++
	}
	c.lines = c.lines[:len(c.lines)-int(dropped)]
	return dropped
}

// inOrder marks the longest series of lines that are in their signed order.
func (c *comparison) inOrder() []bool {
	var ends []int // of the best series of each length
	previous := make([]int, len(c.lines))
	for i, line := range c.lines {
		if line.place < 0 {
			continue
		}
		length, _ := slices.BinarySearchFunc(ends, line.place, func(end, place int) int { return cmp.Compare(c.lines[end].place, place) })
		if previous[i] = -1; length > 0 {
			previous[i] = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, i)
		}
		ends[length] = i
	}
	marks := make([]bool, len(c.lines))
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = previous[i] {
			marks[i] = true
		}
	}
	return marks
}

// problems lists what was done, in the order of the lines. Neighbours that met
// the same fate are one problem.
func (c *comparison) problems() (list []Problem) {
	if c.places == nil && len(c.lines) == len(c.leaves) {
		return nil
	}
	note := func(kind ProblemKind, place, line int) {
		record := c.before + uint64(place) + 1
		if last := len(list) - 1; kind == Added {
			list = append(list, Problem{Kind: kind, Line: line})
		} else if last >= 0 && list[last].Kind == kind && list[last].Last+1 == record {
			list[last].Last = record
		} else {
			list = append(list, Problem{Kind: kind, First: record, Last: record, Line: line})
		}
	}
	// An edited line is the record that it claims to be, if that is missing.
	edited := make([]bool, len(c.lines))
	for i, line := range c.lines {
		if place := line.seq - c.before - 1; line.place < 0 && place < uint64(len(c.seen)) && !c.seen[place] {
			c.lines[i].place, c.seen[place], edited[i] = int(place), true, true
		}
	}
	passed := 0 // the places before it are accounted for
	passTo := func(place, line int) {
		for ; passed < place; passed++ {
			if !c.seen[passed] {
				note(Removed, passed, line)
			}
		}
	}
	for i, inOrder := range c.inOrder() {
		line := c.lines[i]
		if inOrder {
			passTo(line.place+1, line.number)
		}
		switch {
		case edited[i]:
			note(Edited, line.place, line.number)
		case inOrder:
		case line.place >= 0:
			note(Reordered, line.place, line.number)
		case passed < len(c.seen) && !c.seen[passed]: // or else the one whose place it has
			note(Edited, passed, line.number)
			passed++
		default:
			note(Added, 0, line.number)
		}
	}
	passTo(len(c.seen), 0)
	return list
}
