// Package strictyaml reads YAML files that people write. Nothing in a file is
// ignored, every mistake is reported with its line, and one reading finds all
// of them.
//
// This package is not promised to importers.
package strictyaml

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxSize is the most bytes in a file, with its aliases written out.
	MaxSize = 16 << 20
	// MaxValues is the most values in a file, with its aliases written out.
	MaxValues = 1_000_000
	// MaxErrors is how many of a file's mistakes are reported.
	MaxErrors = 20
)

// An Error is one mistake in a file.
type Error struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"` // zero if no one line is at fault
	Message string `json:"message"`
}

func (e Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Errors is a file's mistakes, in the order of their lines.
type Errors []Error

func (es Errors) Error() string {
	lines := make([]string, len(es))
	for i, e := range es {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

// A Document is a file being read. Its values record their mistakes in it.
type Document struct {
	file    string
	root    *yaml.Node
	errors  Errors
	omitted int
}

// Read parses text, naming it file in messages. If text is not one YAML
// document within the limits, the root is absent and Err says why.
func Read(file string, text []byte) *Document {
	d := &Document{file: file}
	switch {
	case len(text) > MaxSize:
		d.errorf(0, "the file is larger than the limit of %d MiB", MaxSize>>20)
	case separators(text) > 2*MaxValues:
		d.errorf(0, "the file has more values than the limit of %d", MaxValues)
	case len(text) > 0:
		d.load(text)
	}
	return d
}

// separators estimates the number of values before a tree is built, which
// takes a hundred times the memory of the densest text.
func separators(text []byte) (n int) {
	for _, s := range []string{",", "\n", "\r", "[", "{", "- ", "? "} {
		n += bytes.Count(text, []byte(s))
	}
	return n
}

func (d *Document) load(text []byte) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var root *yaml.Node
	for {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			d.syntaxError(err, text)
			return
		}
		if len(next.Content) == 0 || isNull(next.Content[0]) {
			continue // as after a closing "---"
		}
		if root != nil {
			d.errorf(next.Line, "a second YAML document starts here; remove the \"---\" or use two files")
			return
		}
		root = next.Content[0]
	}
	if root != nil && d.fits(root, &budget{values: MaxValues, bytes: MaxSize}, 0) {
		d.root = root
	}
}

func (d *Document) syntaxError(err error, text []byte) {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		d.errorf(0, "not valid YAML: %v", err)
		return
	}
	line, message := load.Mark.Line, load.Message
	switch before, _, pasted := bytes.Cut(text, []byte(":\u00a0")); {
	case pasted:
		line, message = 1+bytes.Count(before, []byte("\n")), "a no-break space follows the colon; type an ordinary space"
	case bytes.HasPrefix(text, []byte("```")):
		message = "remove the Markdown ``` lines"
	case strings.Contains(load.ContextMsg, "alias"), strings.Contains(message, "unknown anchor"):
		message += `; put a value that starts with * in quotes, as in "*.example.com"`
	case strings.Contains(load.ContextMsg, "flow"):
		message += fmt.Sprintf("; close the bracket of line %d, and put values that hold [ ] { } or a comma in quotes", load.ContextMark.Line)
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, not tabs, and put values that start with a symbol in quotes"
	case strings.Contains(message, "UTF-"), strings.Contains(message, "control characters"):
		message += "; save the file as UTF-8"
	case strings.Contains(load.ContextMsg, "simple key"):
		line = load.ContextMark.Line
	}
	d.errorf(line, "not valid YAML: %s", message)
}

type budget struct{ values, bytes int }

// fits walks the tree as a reader would, through aliases, so that a bomb or a
// cycle is refused before anything else follows it.
func (d *Document) fits(n *yaml.Node, left *budget, depth int) bool {
	const maxDepth = 32
	left.values--
	left.bytes -= len(n.Value)
	switch {
	case left.values < 0 || left.bytes < 0:
		d.errorf(n.Line, "with its aliases written out, the file is past the limit of %d values or %d MiB", MaxValues, MaxSize>>20)
		return false
	case depth > maxDepth:
		d.errorf(n.Line, "values or aliases are nested more than %d deep", maxDepth)
		return false
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str":
		d.errorf(n.Line, "the YAML tag %s means nothing here; remove it", Quote(n.Tag))
		return false
	case n.Kind == yaml.AliasNode:
		return d.fits(n.Alias, left, depth+1)
	}
	return !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !d.fits(child, left, depth+1) })
}

// Root returns the top value, which is absent in an empty file.
func (d *Document) Root() Value { return Value{doc: d, node: d.root} }

// Flag returns a value from outside the file, such as a command-line flag's,
// whose mistakes are reported with the file's but under that name.
func (d *Document) Flag(name, text string) Value {
	return Value{doc: d, key: name, flag: true, node: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}}
}

// Err returns nil, or the mistakes recorded so far as [Errors].
func (d *Document) Err() error {
	if len(d.errors) == 0 {
		return nil
	}
	all := slices.Clone(d.errors)
	slices.SortStableFunc(all, func(a, b Error) int { return cmp.Compare(a.Line, b.Line) })
	if d.omitted > 0 {
		all = append(all, Error{File: d.file, Message: fmt.Sprintf("and %d more errors", d.omitted)})
	}
	return all
}

func (d *Document) errorf(line int, format string, args ...any) {
	d.add(Error{File: d.file, Line: line, Message: fmt.Sprintf(format, args...)})
}

func (d *Document) add(e Error) {
	if len(d.errors) == MaxErrors {
		d.omitted++
		return
	}
	d.errors = append(d.errors, e)
}
