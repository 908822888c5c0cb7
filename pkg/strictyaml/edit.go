package strictyaml

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// An Edit changes values in a file's text. Every comment stays, and so does the
// layout of all the rest.
type Edit struct {
	*layout
	doc     *Document
	newline string
	unended bool // the file has no final line break

	removed map[*yaml.Node]bool
	added   map[*yaml.Node]bool // the mappings that get a key
	erased  []bool              // by byte
	words   map[int]string      // to insert before a byte
	lines   map[int]string      // to insert before a line
}

// NewEdit reads a file in order to change it.
func NewEdit(file string, text []byte) (*Edit, error) {
	e := &Edit{
		doc: Read(file, text), newline: "\n",
		removed: map[*yaml.Node]bool{}, added: map[*yaml.Node]bool{}, words: map[int]string{}, lines: map[int]string{},
	}
	if !utf8.Valid(text) {
		e.doc.errorf(0, "a patch can't change a UTF-16 file; save it as UTF-8")
	}
	if err := e.doc.Err(); err != nil {
		return nil, err
	}
	if at := bytes.IndexAny(text, "\r\n"); at >= 0 && bytes.HasPrefix(text[at:], []byte("\r\n")) {
		e.newline = "\r\n"
	} else if at >= 0 {
		e.newline = string(text[at])
	}
	if e.unended = len(text) > 0 && !bytes.ContainsAny(text[len(text)-1:], "\r\n"); e.unended {
		text = append(slices.Clip(text), e.newline...)
	}
	e.layout, e.erased = newLayout(text, e.doc.root), make([]bool, len(text))
	return e, nil
}

// Root returns the top value, under which are those to change.
func (e *Edit) Root() Value { return e.doc.Root() }

// Under returns the value of one key of a mapping, whatever others it has.
func (v Value) Under(key string) Value {
	for _, e := range v.Entries() {
		if strings.EqualFold(e.Name, key) {
			return e.Value
		}
	}
	return Value{}
}

// Remove takes out a list's item, or a key with its value.
func (e *Edit) Remove(v Value) {
	if p := e.places[v.node]; p.key != nil { // it stands for a list of one
		e.Replace(v)
	} else if e.mayChange(v.node) && (p.value == nil || e.mayChange(p.value)) {
		e.removed[v.node] = true
	}
}

// Replace puts texts in the place of a list's item.
func (e *Edit) Replace(v Value, texts ...string) {
	p, items := e.places[v.node], quoted(texts)
	if !e.mayChange(v.node) {
		return
	}
	e.erase(p.start, p.end)
	switch {
	case p.key != nil && len(items) != 1:
		e.words[p.start] = "[" + strings.Join(items, ", ") + "]"
	case p.key != nil || isFlow(p.parent):
		e.words[p.start] = strings.Join(items, ", ")
	default:
		e.words[p.start] = items[0]
		for _, item := range items[1:] {
			e.addLine(p.end, e.indent(p.lead)+"- "+item)
		}
	}
}

// Add puts a list of texts under a path of keys, making the keys that are missing.
// The last one must be. It comes after all other changes.
func (e *Edit) Add(path []string, texts []string) {
	under := e.Root()
	for under.Under(path[0]).Present() {
		under, path = under.Under(path[0]), path[1:]
	}
	n, p := under.node, e.places[under.node]
	switch {
	case n == nil:
		e.addBlock(len(e.text)-1, "", path, texts)
	case p.shared:
		e.mayChange(n)
	case isFlow(n):
		e.addFlow(n, e.flowEntry(path, texts))
	case !isNull(n):
		e.addBlock(p.end, e.indent(e.places[n.Content[0]].lead), path, texts)
	case isFlow(p.parent):
		e.erase(e.previous(p.start)+1, p.end)
		e.words[p.start] = " {" + e.flowEntry(path, texts) + "}"
	default:
		e.erase(p.start, p.end)
		e.addBlock(p.end, e.indent(e.places[p.key].lead)+"  ", path, texts)
	}
	e.added[n] = true
}

func (e *Edit) mayChange(n *yaml.Node) bool {
	anchored := e.places[n].shared || e.places[n].holdsAnchor
	if anchored {
		e.doc.errorf(n.Line, "a change here would reach the aliases of a YAML anchor; write them out, or make the change by hand")
	}
	return !anchored
}

func (e *Edit) addBlock(after int, indent string, path, texts []string) {
	step := cmp.Or(indent, "  ")
	for _, key := range path {
		e.addLine(after, indent+key+":")
		indent += step
	}
	for _, item := range quoted(texts) {
		e.addLine(after, indent+"- "+item)
	}
}

func (e *Edit) addLine(after int, line string) {
	at := 0
	if len(e.text) > 0 {
		at = e.lineAfter(after)
	}
	e.lines[at] += line + e.newline
}

// flowEntry quotes keys in a file that may be JSON, so that it stays so.
func (e *Edit) flowEntry(path, texts []string) string {
	if isFlow(e.doc.root) {
		path = quoted(path)
	}
	return strings.Join(path, ": {") + ": [" + strings.Join(quoted(texts), ", ") + "]" + strings.Repeat("}", len(path)-1)
}

func (e *Edit) addFlow(mapping *yaml.Node, entry string) {
	keys, closing := members(mapping), e.places[mapping].end-1
	if len(keys) == 0 {
		e.words[closing] += entry
		return
	}
	last := keys[len(keys)-1]
	start, end := e.extent(last)
	comma, hasComma := e.commaAfter(last)
	if hasComma {
		end = comma + 1
	} else if !e.removed[last] {
		e.words[end] += ","
	}
	switch {
	case e.lineAfter(end) <= closing:
		e.addLine(end, e.indent(start)+entry)
	case e.removed[last]:
		e.words[end] += entry
	default:
		e.words[end] += " " + entry
	}
}

func (e *Edit) commaAfter(member *yaml.Node) (at int, ok bool) {
	_, end := e.extent(member)
	at = e.next(end)
	return at, e.has(at, ",")
}

// Text returns the changed file.
func (e *Edit) Text() ([]byte, error) {
	if err := e.doc.Err(); err != nil {
		return nil, err
	}
	shortened := map[*yaml.Node]bool{}
	for member := range e.removed {
		e.eraseMember(member)
		shortened[e.places[member].parent] = true
	}
	for collection := range shortened {
		if !e.added[collection] {
			e.mend(collection)
		}
	}
	var text []byte
	for start, end := 0, 0; start < len(e.text); start = end {
		end = e.lineAfter(start)
		text = e.appendLine(append(text, e.lines[start]...), start, end)
	}
	text = append(text, e.lines[len(e.text)]...)
	if e.unended {
		text = bytes.TrimSuffix(text, []byte(e.newline))
	}
	return text, nil
}

func (e *Edit) eraseMember(member *yaml.Node) {
	start, end := e.extent(member)
	if comma, ok := e.commaAfter(member); ok && isFlow(e.places[member].parent) {
		end = comma + 1
		if following := e.past(end, " \t"); !e.has(following, "#]}") {
			end = following
		}
	}
	e.erase(start, end)
}

// mend spells out a block that has become empty, and takes away a comma that has become the last.
func (e *Edit) mend(collection *yaml.Node) {
	all := members(collection)
	left := slices.DeleteFunc(slices.Clone(all), func(member *yaml.Node) bool { return e.removed[member] })
	_, trailing := e.commaAfter(all[len(all)-1])
	switch key := e.places[collection].key; {
	case isFlow(collection) && len(left) > 0 && !trailing:
		if comma, ok := e.commaAfter(left[len(left)-1]); ok {
			e.erase(comma, e.past(comma+1, " \t"))
		}
	case isFlow(collection) || len(left) > 0 || key == nil:
	case collection.Kind == yaml.SequenceNode:
		e.words[e.next(e.places[key].end)+1] += " []"
	default:
		e.words[e.next(e.places[key].end)+1] += " {}"
	}
}

// erase leaves comments and line breaks. A comment is indented no deeper than the first
// line, or a block scalar above might take it in.
func (e *Edit) erase(start, end int) {
	for at := start; at < end; at++ {
		if !e.has(at, "\r\n") {
			e.erased[at] = !e.comment[at]
			continue
		}
		at += min(len(e.indent(start)), e.past(at+1, " ")-(at+1))
	}
}

// appendLine drops a line of which nothing is left.
func (e *Edit) appendLine(text []byte, start, end int) []byte {
	var code, comment []byte
	lineBreak := start + bytes.IndexAny(e.text[start:], "\r\n")
	for at := start; at <= lineBreak; at++ {
		code = append(code, e.words[at]...)
		if e.comment[at] {
			comment = append(comment, e.text[at])
		} else if !e.erased[at] && at < lineBreak {
			code = append(code, e.text[at])
		}
	}
	erasedAt := slices.Index(e.erased[start:end], true)
	switch blank := len(bytes.Trim(code, blanks)) == 0; {
	case erasedAt < 0:
	case blank && comment == nil:
		return text
	case blank:
		code = code[:erasedAt]
	case comment == nil:
		code = bytes.TrimRight(code, blanks)
	case !bytes.ContainsAny(code[len(code)-1:], blanks):
		code = append(code, ' ')
	}
	return append(append(append(text, code...), comment...), e.text[lineBreak:end]...)
}

// quoted makes texts into YAML strings, whatever they hold.
func quoted(texts []string) (items []string) {
	for _, text := range texts {
		items = append(items, strconv.QuoteToASCII(text))
	}
	return items
}
