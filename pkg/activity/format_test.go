package activity

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/papd/papd/pkg/event"
)

func TestFormat(t *testing.T) {
	e := denial("t1", "tls://example.com:443")
	e.Time, e.Count, e.Process.Name = time.Unix(2e9, 5e6), 3, "a b=\x1b"
	want := `2033-05-18T03:33:20.005Z t1 deny  connect    tls://example.com:443 unlisted count=3 address=198.51.100.7:443 process="a b=\x1b[4242]"`
	if got := Format(&e); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got, want := Inert("é 名\n\x9b\u202e\\"), `é 名\n\x9b\u202e\`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzTextStaysInert(f *testing.F) {
	for _, seed := range []string{"\x1b]0;x\a", "a\r\nb", "\u009b2J\x7f", "\u202e\u2066\u2028\u200b", "\U000e0041é", "\xff \xc2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		e := denial(s, s)
		e.Process.Name, e.Address, e.Outcome, e.Labels = s, s+"!", s, []string{s}
		e.Actor, e.Principal, e.Template, e.HTTP.Method, e.Component = s, s, s, s, event.Component(s)
		var summary Summary
		summary.Add(&e)
		story := (&Timeline{}).lines(&e) + summary.String()
		if strings.Count(story, "\n") != 3 {
			t.Errorf("%q has lines of its own", story)
		}
		line, err := encode(e)
		if err != nil {
			return // past the limit
		}
		for _, text := range []string{Inert(s), Format(&e), strings.ReplaceAll(story, "\n", ""), string(line[:len(line)-1])} {
			if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.C, unicode.Zl, unicode.Zp) }) {
				t.Errorf("%q is not inert", text)
			}
		}
		var back event.Event
		if check(t, json.Unmarshal(line, &back)); utf8.ValidString(s) && back.Resource != s {
			t.Errorf("%q came back as %q", s, back.Resource)
		}
	})
}
