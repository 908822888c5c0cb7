package strictyaml

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v4"
)

// JSON returns the value as JSON, or nil if it is absent. A number keeps its
// digits, and whatever is quoted is a string.
func (v Value) JSON() json.RawMessage {
	if v.node == nil {
		return nil
	}
	var value any = v.node.Value
	switch tag := v.node.ShortTag(); {
	case v.node.Kind == yaml.SequenceNode:
		items := []json.RawMessage{}
		for _, item := range v.List() {
			items = append(items, item.JSON())
		}
		value = items
	case v.node.Kind == yaml.MappingNode:
		members := map[string]json.RawMessage{}
		for _, e := range v.Entries() {
			members[e.Name] = e.Value.JSON()
		}
		value = members
	case isNull(v.node):
		value = nil
	case tag == "!!bool":
		value = strings.EqualFold(v.node.Value, "true")
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(v.node.Value)):
		value = json.Number(v.node.Value)
	case tag == "!!int" || tag == "!!float":
		v.Errorf("%s is ambiguous: write a plain decimal number, or quote it for a string", Quote(v.node.Value))
	}
	text, _ := json.Marshal(value) // each of these encodes
	return text
}

// Verbatim is Text for a value that may be empty, and whose spaces count.
func (v Value) Verbatim() string {
	if v.IsScalar() {
		return v.node.Value
	}
	text, _ := v.Text()
	return text
}

// IsScalar reports whether the value is a single one.
func (v Value) IsScalar() bool {
	return v.node != nil && v.node.Kind == yaml.ScalarNode && !isNull(v.node)
}

// NotBlank records a mistake if the key is there with nothing after it, where
// that would silently loosen a rule.
func (v Value) NotBlank() Value {
	if v.node != nil && isNull(v.node) {
		v.Errorf("the value is missing")
	}
	return v
}

// Items is List for a list of mappings, where one mapping stands for a list of one.
func (v Value) Items() []Value {
	if v.node != nil && v.node.Kind == yaml.MappingNode {
		return []Value{v}
	}
	return v.List()
}
