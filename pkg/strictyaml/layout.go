package strictyaml

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v4"
)

const blanks = " \t\r\n"

// A layout says which bytes each value and comment of a document has. The parser
// gives only where values begin.
type layout struct {
	text    []byte // ends with a line break
	top     int    // past the byte order mark
	comment []bool // by byte
	places  map[*yaml.Node]*place
	at      int // how far the text has been read
}

type place struct {
	start, end int
	lead       int // where it begins with its "-" or "?"
	parent     *yaml.Node
	key        *yaml.Node // of a mapping's value
	value      *yaml.Node // of a mapping's key
	// shared is set on and under an anchor, where a change would reach its aliases.
	shared      bool
	holdsAnchor bool
}

func newLayout(text []byte, root *yaml.Node) *layout {
	l := &layout{text: text, comment: make([]bool, len(text)), places: map[*yaml.Node]*place{}}
	l.top = len(text) - len(bytes.TrimPrefix(text, []byte("\ufeff")))
	if l.at = l.top; root != nil {
		l.read(root, &place{})
	}
	l.skipSyntax("")
	return l
}

// read follows the text through n, which the parser has accepted.
func (l *layout) read(n *yaml.Node, p *place) {
	l.places[n] = p
	p.shared, p.holdsAnchor = p.shared || n.Anchor != "", n.Anchor != ""
	if n.Kind == yaml.ScalarNode && n.Value == "" && n.Style == 0 {
		if colon := l.next(l.at); l.has(colon, ":") {
			l.at = colon + 1
		}
		p.start, p.end = l.at, l.at
		return
	}
	before, bracketed := l.at, false
	switch {
	case n.Kind == yaml.ScalarNode:
		p.start = l.skipSyntax(n.Value)
		l.readScalar(n)
	case n.Kind == yaml.AliasNode:
		p.start = l.skipSyntax("")
		l.at += len("*") + len(n.Value)
	case isFlow(n):
		p.start = l.skipSyntax("")
		if bracketed = l.has(l.at, "[{"); bracketed { // the mapping in [a: b] has none
			l.at++
		}
	}
	if p.lead = l.previous(p.start); p.lead < before || !l.has(p.lead, "-?") {
		p.lead = p.start
	}
	for i, child := range n.Content {
		inner := &place{parent: n, shared: p.shared}
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			inner.value = n.Content[i+1]
		} else if n.Kind == yaml.MappingNode {
			inner.key = n.Content[i-1]
		}
		l.read(child, inner)
		p.holdsAnchor = p.holdsAnchor || inner.holdsAnchor
	}
	if bracketed {
		l.skipSyntax("")
		l.at++
	}
	l.at = min(l.at, len(l.text)-1)
	p.end = l.at
}

func (l *layout) readScalar(n *yaml.Node) {
	if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		quote, escape := `"`, `\`
		if n.Style&yaml.SingleQuotedStyle != 0 {
			quote, escape = "'", "''"
		}
		for l.at++; l.at < len(l.text); l.at++ {
			if bytes.HasPrefix(l.text[l.at:], []byte(escape)) {
				l.at++
			} else if l.has(l.at, quote) {
				break
			}
		}
		l.at++
		return
	}
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		l.at = l.past(l.at, "|>+-123456789")
		if comment := l.past(l.at, " \t"); l.has(comment, "#") {
			l.at = l.markComment(comment)
		}
	}
	// Folding changes only the blanks.
	for i := range len(n.Value) {
		if strings.IndexByte(blanks, n.Value[i]) < 0 {
			l.at = l.past(l.at, blanks) + 1
		}
	}
}

// skipSyntax moves to the next value or bracket, and returns where that begins
// with its tag. A plain value may itself begin as an indicator does.
func (l *layout) skipSyntax(value string) (start int) {
	word, _, _ := strings.Cut(value, " ")
	for start = -1; ; {
		switch l.at = l.next(l.at); {
		case l.has(l.at, "&!"):
			if start < 0 {
				start = l.at
			}
			for l.at < len(l.text) && !l.has(l.at, blanks+",]}") {
				l.at++
			}
		case l.has(l.at, ",:-?") && (len(word) < 2 || !bytes.HasPrefix(l.text[l.at:], []byte(word))):
			l.at, start = l.at+1, -1
		case start < 0:
			return l.at
		default:
			return start
		}
	}
}

// next returns the first byte from at on that is no blank, comment or directive.
func (l *layout) next(at int) int {
	for at = l.past(at, blanks); l.has(at, "#%"); {
		at = l.past(l.markComment(at), blanks)
	}
	return at
}

// previous returns the last byte before at that is no blank or comment.
func (l *layout) previous(at int) int {
	for at--; at > 0 && (l.comment[at] || l.has(at, blanks)); {
		at--
	}
	return at
}

func (l *layout) markComment(at int) (end int) {
	for ; !l.has(at, "\r\n"); at++ {
		l.comment[at] = true
	}
	return at
}

func (l *layout) has(at int, oneOf string) bool {
	return at >= 0 && at < len(l.text) && strings.IndexByte(oneOf, l.text[at]) >= 0
}

func (l *layout) past(at int, anyOf string) int {
	for l.has(at, anyOf) {
		at++
	}
	return min(at, len(l.text))
}

// lineAfter returns where the line after the one with at begins.
func (l *layout) lineAfter(at int) int {
	at += bytes.IndexAny(l.text[at:], "\r\n")
	if bytes.HasPrefix(l.text[at:], []byte("\r\n")) {
		at++
	}
	return at + 1
}

// indent returns the indentation of the line with at.
func (l *layout) indent(at int) string {
	start := max(bytes.LastIndexAny(l.text[:at], "\r\n")+1, l.top)
	return string(l.text[start:l.past(start, " \t")])
}

// extent returns the bytes of a list's item with its dash, or of a key with its value.
func (l *layout) extent(member *yaml.Node) (start, end int) {
	p := l.places[member]
	if p.value != nil {
		return p.lead, l.places[p.value].end
	}
	return p.lead, p.end
}

// members returns a list's items, or a mapping's keys.
func members(n *yaml.Node) (list []*yaml.Node) {
	for i, child := range n.Content {
		if n.Kind == yaml.SequenceNode || i%2 == 0 {
			list = append(list, child)
		}
	}
	return list
}

func isFlow(n *yaml.Node) bool { return n != nil && n.Style&yaml.FlowStyle != 0 }
