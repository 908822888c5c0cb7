package upstream

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// Scrubbing leaves JSON meaning what it did, unless that held the secret, and then
// leaves no secret.
func FuzzScrub(f *testing.F) {
	const value = `se/c"r<et`
	s := new(Secret)
	s.learn(value)
	for _, seed := range []string{`["se\/c\u0022r\u003cet"]`, `{"\u0073e/c\"r<et": "\\u0073"}`, `["\\\/\u00e9\n\u005c\u0041"]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		scrubbed := s.scrub([]byte(text))
		var before, after []any
		if json.Unmarshal([]byte("["+text+"]"), &before) != nil || json.Unmarshal([]byte("["+string(scrubbed)+"]"), &after) != nil {
			return // what is malformed is dropped
		}
		spelled, _ := json.Marshal(after)
		if want, _ := json.Marshal(value); strings.Contains(string(spelled), string(want[1:len(want)-1])) && strings.ContainsAny(text[:1], "[{") ||
			!strings.Contains(string(scrubbed), "*****") && !reflect.DeepEqual(before, after) {
			t.Fatalf("%s became %s", text, scrubbed)
		}
	})
}
