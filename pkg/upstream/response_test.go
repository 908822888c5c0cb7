package upstream

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// However a stream is cut, it keeps its length and all but the secret, of which at most
// the start shows.
func TestAStreamIsScrubbedWhereverItIsCut(t *testing.T) {
	const value = "s3cr3t/T0ken+value"
	s := new(Secret)
	s.learn(value)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{value, value[:2], value[:9], "s", "text ", "\n"}), 0, 12).Draw(t, "text"), "")
		var parts []io.Reader
		for rest := text; rest != ""; {
			cut := rapid.IntRange(1, len(rest)).Draw(t, "cut")
			parts, rest = append(parts, strings.NewReader(rest[:cut])), rest[cut:]
		}
		response := &http.Response{Body: io.NopCloser(io.MultiReader(parts...)), ContentLength: -1}
		s.ScrubResponse(response)
		var got strings.Builder
		_, err := io.CopyBuffer(struct{ io.Writer }{&got}, response.Body, make([]byte, rapid.IntRange(1, 64).Draw(t, "buffer")))
		if err != nil || got.Len() != len(text) || strings.Contains(got.String(), value[len(value)-6:]) || strings.Count(got.String(), "*") < strings.Count(text, value)*(len(value)-minHeld+1) {
			t.Fatalf("%q became %q, %v", text, &got, err)
		}
		for i := range len(text) {
			if c := got.String()[i]; c != text[i] && (c != '*' || !strings.Contains(text[max(i-len(value)+1, 0):min(i+len(value), len(text))], value)) {
				t.Fatalf("%q became %q", text, &got)
			}
		}
	})
}
