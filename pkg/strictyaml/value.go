package strictyaml

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A Value is a place in a document. A method that finds the wrong kind of
// value there records the mistake and returns nothing, so a reader just goes
// on. An absent Value, the zero one included, is empty and no mistake.
type Value struct {
	doc  *Document
	node *yaml.Node
	key  string // the nearest key above, for messages
	flag bool
}

// An Entry is one key of a mapping, with its value.
type Entry struct {
	Name       string // the key as written
	Key, Value Value
}

// Present reports whether the file has the value, even an empty one.
func (v Value) Present() bool { return v.node != nil }

// Line returns the value's line, or zero if it is not from a file.
func (v Value) Line() int {
	if v.node == nil {
		return 0
	}
	return v.node.Line
}

// Errorf records a mistake at v, which must be present.
func (v Value) Errorf(format string, args ...any) {
	e := Error{Line: v.Line(), Message: fmt.Sprintf(format, args...)}
	if v.key != "" {
		e.Message = v.key + ": " + e.Message
	}
	if !v.flag {
		e.File = v.doc.file
	}
	v.doc.add(e)
}

// Text returns a single value as it was written, without the space around it.
func (v Value) Text() (text string, ok bool) {
	switch {
	case v.node == nil:
	case v.node.Kind != yaml.ScalarNode:
		v.Errorf("expected a single value, found %s", v.kind())
	case v.node.Value == "~" && isNull(v.node):
		v.Errorf(`a bare ~ is YAML for nothing; write "~" for the home directory, or [] for an empty list`)
	case isNull(v.node) || strings.TrimSpace(v.node.Value) == "":
		v.Errorf("the value is missing")
	default:
		return strings.TrimSpace(v.node.Value), true
	}
	return "", false
}

// Bool returns a true or false. An absent value is false.
func (v Value) Bool() bool {
	text, ok := v.Text()
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	if ok {
		v.Errorf("expected true or false, found %s", Quote(text))
	}
	return false
}

// List returns a list's items. A single value stands for a list of one.
func (v Value) List() []Value {
	switch {
	case v.node == nil, isNull(v.node) && v.node.Value != "~":
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return []Value{v}
	case v.node.Kind != yaml.SequenceNode:
		v.Errorf("expected a list such as [a, b], found %s", v.kind())
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.child(v.key, n)
	}
	return items
}

// Texts yields the text and the place of each single value of a list.
func (v Value) Texts(yield func(string, Value) bool) {
	for _, item := range v.List() {
		if text, ok := item.Text(); ok && !yield(text, item) {
			return
		}
	}
}

// IsMapping reports whether the value has keys, or is empty.
func (v Value) IsMapping() bool {
	return v.node == nil || isNull(v.node) || v.node.Kind == yaml.MappingNode
}

// Entries returns a mapping's entries in order. Keys that differ only in
// letter case are duplicates.
func (v Value) Entries() []Entry {
	if !v.IsMapping() {
		v.Errorf("expected keys with values (\"key: value\"), found %s", v.kind())
		return nil
	}
	if v.node == nil {
		return nil
	}
	var entries []Entry
	lines := map[string]int{}
	for i := 0; i+1 < len(v.node.Content); i += 2 {
		key := v.child(v.key, v.node.Content[i])
		name, ok := key.Text()
		first, repeated := lines[strings.ToLower(name)]
		switch {
		case !ok:
		case name == "<<":
			key.Errorf("merging with << is not supported; write the keys out")
		case repeated:
			key.Errorf("duplicate key %s; it is already on line %d", Quote(name), first)
		default:
			lines[strings.ToLower(name)] = key.Line()
			entries = append(entries, Entry{name, key, v.child(plain(name), v.node.Content[i+1])})
		}
	}
	return entries
}

// Fields returns a mapping's values by key. Every key must be one of known, in
// any letter case.
func (v Value) Fields(known ...string) map[string]Value {
	fields := map[string]Value{}
	for _, e := range v.Entries() {
		key, found := "", false
		for _, k := range known {
			if strings.EqualFold(k, e.Name) {
				key, found = k, true
			}
		}
		if !found {
			e.Key.Errorf("unknown key %s%s", Quote(e.Name), Hint(e.Name, known))
			continue
		}
		fields[key] = e.Value
	}
	return fields
}

func (v Value) child(key string, n *yaml.Node) Value {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return Value{doc: v.doc, node: n, key: key}
}

func (v Value) kind() string {
	switch v.node.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys with values"
	default:
		return Quote(v.node.Value)
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// plain is Quote without the quotation marks.
func plain(text string) string { return strings.Trim(Quote(text), `"`) }
