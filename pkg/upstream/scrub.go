package upstream

import (
	"bytes"
	"encoding/base64"
	"html"
	"net/url"
	"slices"
	"strconv"

	"github.com/papd/papd/pkg/rawjson"
)

// maxSpellings keeps the secrets of some dozens of renewals.
const maxSpellings = 512

// learn adds the ways in which a server may write a secret back. Calls must not overlap.
func (s *Secret) learn(value string) {
	if value == "" {
		return
	}
	known, spellings := slices.Clone(s.known()), spellingsOf(value)
	if s.credential != nil && s.credential.User != "" { // first, as the others would star out only part of it
		spellings = slices.Insert(spellings, 0, []byte(s.credential.basic(value)))
	}
	for _, spelling := range spellings {
		known = append(slices.DeleteFunc(known, func(other []byte) bool { return bytes.Equal(other, spelling) }), spelling)
	}
	s.spellings.Store(new(known[max(len(known)-maxSpellings, 0):]))
}

func (s *Secret) known() [][]byte {
	if spellings := s.spellings.Load(); spellings != nil {
		return *spellings
	}
	return nil
}

func spellingsOf(value string) [][]byte {
	inJSON := func(text []byte) []byte {
		quoted := rawjson.Quote(text)
		return quoted[1 : len(quoted)-1]
	}
	plain, quoted := []byte(value), rawjson.Of(value)
	htmlSafe, slashed := quoted[1:len(quoted)-1], bytes.ReplaceAll(inJSON(plain), []byte("/"), []byte(`\/`))
	spellings := [][]byte{
		plain, inJSON(plain), htmlSafe, slashed, bytes.ReplaceAll(htmlSafe, []byte("+"), []byte(`\u002B`)),
		[]byte(url.QueryEscape(value)), []byte(url.PathEscape(value)), []byte(html.EscapeString(value)),
		// JSON inside a JSON string, as the usual encoders write it.
		inJSON(inJSON(plain)), inJSON(htmlSafe), inJSON(slashed),
	}
	// In base64, the characters that don't depend on what is around it.
	for offset := range 3 {
		whole := plain[min(offset, len(plain)):]
		if whole = whole[:len(whole)/3*3]; len(whole) >= 6 {
			spellings = append(spellings, base64.StdEncoding.AppendEncode(nil, whole), base64.URLEncoding.AppendEncode(nil, whole))
		}
	}
	return spellings
}

// scrub stars out the secrets in a whole message, in place.
func (s *Secret) scrub(text []byte) []byte {
	if spellings := s.known(); spellings != nil {
		text = dropNeedlessEscapes(text)
		starOut(text, spellings)
	}
	return text
}

func starOut(text []byte, spellings [][]byte) (found bool) {
	for _, spelling := range spellings {
		for rest := text; ; found = true {
			at := bytes.Index(rest, spelling)
			if at < 0 {
				break
			}
			copy(rest[at:], bytes.Repeat([]byte("*"), len(spelling)))
			rest = rest[at+len(spelling):]
		}
	}
	return found
}

// dropNeedlessEscapes gives each printable ASCII character of a JSON text its one
// plain spelling, in place, so that an escape can't hide a secret.
func dropNeedlessEscapes(text []byte) []byte {
	if start := bytes.TrimLeft(text, " \t\r\n"); len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return text // an API's body need not be JSON
	}
	out := text[:0]
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			return append(out, text...)
		}
		out, text = append(out, text[:at]...), text[at:]
		char, width := uint64(text[1]), 2
		if text[1] == 'u' && len(text) >= 6 {
			char, _ = strconv.ParseUint(string(text[2:6]), 16, 16)
			width = 6
		}
		switch {
		case char == '"' || char == '\\':
			out = append(out, '\\', byte(char))
		case char == '/' || width == 6 && char >= ' ' && char <= '~':
			out = append(out, byte(char))
		default:
			out = append(out, text[:width]...)
		}
		text = text[width:]
	}
}
