// Package rawjson takes JSON apart and puts it together without decoding it,
// so that unknown fields, their order and large numbers pass through unchanged.
// Parts share memory with the text that they came from.
//
// This package is not promised to importers.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// A Value is the text of one JSON value. It is nil if absent.
type Value = json.RawMessage

// A Member is one name of an object, with its value.
type Member struct {
	Name  string
	Value Value
}

// An Object is a JSON object whose names are distinct. No method changes it.
type Object []Member

// A reader decodes a text in place. A call takes a dozen, so they are used again.
type reader struct {
	jsontext.Decoder
	text bytes.Buffer
}

var readers = sync.Pool{New: func() any { return new(reader) }}

var (
	// lenient reads what other programs write. Neither looks for duplicates itself.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	strict  = lenient[:1]
)

func read(text []byte, options []jsontext.Options) *reader {
	r := readers.Get().(*reader)
	r.text = *bytes.NewBuffer(text)
	r.Reset(&r.text, options...)
	return r
}

func (r *reader) close() {
	r.text = bytes.Buffer{}
	r.Reset(&r.text)
	readers.Put(r)
}

// items visits what an object or array holds: for an object, names and values by turns.
func items(text []byte, kind jsontext.Kind, what string, visit func(Value)) error {
	decoder := read(text, lenient)
	defer decoder.close()
	if token, err := decoder.ReadToken(); err != nil {
		return plain(err)
	} else if token.Kind() != kind {
		return fmt.Errorf("expected a JSON %s", what)
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		value, err := decoder.ReadValue()
		if err != nil {
			return plain(err)
		}
		visit(current(text, decoder, value))
	}
	if _, err := decoder.ReadToken(); err != nil {
		return plain(err)
	}
	return atEnd(text, decoder)
}

// current returns the part of text that the decoder has just read as value.
func current(text []byte, decoder *reader, value jsontext.Value) Value {
	end := int(decoder.InputOffset())
	return text[end-len(value) : end : end]
}

func atEnd(text []byte, decoder *reader) error {
	if len(bytes.Trim(text[decoder.InputOffset():], " \t\r\n")) > 0 {
		return errors.New("more follows the JSON value")
	}
	return nil
}

// plain words an error without quoting the text, which may be long or secret.
func plain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	} else if errors.Is(err, io.EOF) {
		return errors.New("malformed JSON: there is no value")
	}
	return err
}

// Parse splits an object into its members.
func Parse(text []byte) (Object, error) {
	object := make(Object, 0, 4)
	named := false
	err := items(text, '{', "object", func(value Value) {
		if named = !named; named {
			name, _ := Text(value)
			object = append(object, Member{Name: name})
		} else {
			object[len(object)-1].Value = value
		}
	})
	if err != nil {
		return nil, err
	}
	seen := make(map[string]bool, len(object))
	for _, member := range object {
		if seen[member.Name] {
			return nil, fmt.Errorf("duplicate key %.64q", member.Name)
		}
		seen[member.Name] = true
	}
	return object, nil
}

// List splits an array into its items.
func List(text []byte) (list []Value, err error) {
	err = items(text, '[', "array", func(value Value) { list = append(list, value) })
	return list, err
}

// Length returns the number of an array's items, or zero for any other text.
func Length(text []byte) (n uint64) {
	if items(text, '[', "array", func(Value) { n++ }) != nil {
		return 0
	}
	return n
}

// Text returns the string that a value is, if it is one.
func Text(value Value) (string, bool) {
	text, ok := unquote(value)
	return string(text), ok
}

func unquote(value Value) ([]byte, bool) {
	if len(value) < 2 || value[0] != '"' {
		return nil, false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], true
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(value)), value) // invalid UTF-8 is replaced
	return text, true
}

// Quote returns text as a JSON string.
func Quote[T ~string | ~[]byte](text T) Value {
	return AppendQuote(make([]byte, 0, len(text)+2), text)
}

// AppendQuote appends text as a JSON string, with invalid UTF-8 replaced.
func AppendQuote[T ~string | ~[]byte](to []byte, text T) []byte {
	to, _ = jsontext.AppendQuote(to, text)
	return to
}

// Plain returns a string's text, or any other value as it is written.
func Plain(value Value) string {
	if text, ok := Text(value); ok {
		return text
	}
	return string(value)
}

// Of encodes a value of papd's own, which always can be.
func Of(value any) Value {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// Array joins values.
func Array(values []Value) Value {
	text := Value{'['}
	for i, value := range values {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, value...)
	}
	return append(text, ']')
}

// Get returns a member's value, or nil.
func (o Object) Get(name string) Value {
	for _, member := range o {
		if member.Name == name {
			return member.Value
		}
	}
	return nil
}

// Text returns a member that is a string, or "".
func (o Object) Text(name string) string {
	text, _ := Text(o.Get(name))
	return text
}

// Object returns a member that is an object, or nil.
func (o Object) Object(name string) Object {
	value := o.Get(name)
	if value == nil {
		return nil
	}
	object, _ := Parse(value)
	return object
}

// IsTrue reports whether a member is true.
func (o Object) IsTrue(name string) bool { return string(o.Get(name)) == "true" }

// With returns the object with a member set, or if value is nil removed.
func (o Object) With(name string, value Value) Object {
	at := slices.IndexFunc(o, func(member Member) bool { return member.Name == name })
	switch {
	case at < 0 && value == nil:
		return o
	case at < 0:
		return append(slices.Clip(o), Member{name, value})
	case value == nil:
		return slices.Delete(slices.Clone(o), at, at+1)
	}
	o = slices.Clone(o)
	o[at].Value = value
	return o
}

// Pieces returns the object's text in parts, so that a large value isn't copied.
func (o Object) Pieces() [][]byte {
	const large = 4 << 10
	var pieces [][]byte
	text := append(make([]byte, 0, 256), '{')
	for i, member := range o {
		if i > 0 {
			text = append(text, ',')
		}
		if text = append(AppendQuote(text, member.Name), ':'); len(member.Value) < large {
			text = append(text, member.Value...)
		} else {
			pieces, text = append(pieces, text, member.Value), nil
		}
	}
	return append(pieces, append(text, '}'))
}

// Value returns the object's text.
func (o Object) Value() Value {
	pieces := o.Pieces()
	if len(pieces) == 1 {
		return pieces[0]
	}
	return slices.Concat(pieces...)
}
