package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply a task's JSON may nest.
const MaxDepth = 64

// Check refuses a task's JSON if two programs could read it differently: invalid
// UTF-8, or keys of one object that are the same or differ only in letter case.
func Check(text []byte) error {
	decoder := read(text, strict)
	defer decoder.close()
	var keys []map[string]string // of each open object, by their folded form
	for {
		kind, count := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return plain(err)
		case decoder.StackDepth() > MaxDepth:
			return fmt.Errorf("the JSON is nested more than %d deep", MaxDepth)
		case decoder.StackDepth() == 0:
			return atEnd(text, decoder)
		case token.Kind() == '{':
			keys = append(keys, map[string]string{})
		case token.Kind() == '}':
			keys = keys[:len(keys)-1]
		case kind == '{' && count%2 == 0:
			key, known := token.String(), keys[len(keys)-1]
			folded := fold(key)
			if first, taken := known[folded]; taken && first == key {
				return fmt.Errorf("duplicate key %.64q", key)
			} else if taken {
				return fmt.Errorf("duplicate keys %.64q and %.64q, which differ only in letter case", first, key)
			}
			known[folded] = key
		}
	}
}

// fold maps the letters that any decoder takes for the same to one.
func fold(key string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, key)
}

// SameKey reports whether a decoder that ignores letter case would confuse two keys.
func SameKey(a, b string) bool { return a == b || fold(a) == fold(b) }

// Flatten puts a JSON text on one line, in place. Only between tokens can it have
// a line break.
func Flatten(text []byte) {
	for _, lineBreak := range []byte("\n\r") {
		for rest := text; ; {
			at := bytes.IndexByte(rest, lineBreak)
			if at < 0 {
				break
			}
			rest[at], rest = ' ', rest[at+1:]
		}
	}
}

// Walk visits each key and each scalar but null in a run of JSON values, with the
// keys that it lies under. For a key, text is nil. Strings come unquoted.
func Walk(values []byte, visit func(under []string, text []byte)) error {
	decoder := read(values, lenient)
	defer decoder.close()
	var under []string
	for {
		kind, count := decoder.StackIndex(decoder.StackDepth())
		next := decoder.PeekKind()
		if next == '{' || next == '}' || next == '[' || next == ']' {
			if _, err := decoder.ReadToken(); err != nil {
				return plain(err)
			} else if next == '{' {
				under = append(under, "")
			} else if next == '}' {
				under = under[:len(under)-1]
			}
			continue
		}
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) && decoder.StackDepth() == 0 {
			return nil
		} else if err != nil {
			return plain(err)
		}
		text, isString := unquote(current(values, decoder, value))
		switch {
		case kind == '{' && count%2 == 0:
			under[len(under)-1] = string(text)
			visit(under, nil)
		case isString:
			visit(under, text)
		case next != 'n':
			visit(under, value)
		}
	}
}

// Canonical returns a value with sorted keys and no optional space or escapes.
// Integers keep their digits.
func Canonical(value Value) (Value, error) {
	text := jsontext.Value(bytes.Clone(value))
	err := text.Canonicalize(jsontext.CanonicalizeRawInts(false))
	return Value(text), err
}
