package rawjson_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/rawjson"
)

func TestCheck(t *testing.T) {
	for text, cause := range map[string]string{
		`{"a": {"k": 1}, "b": {"K": 1}, "c": ["a", "a"]} `: "",
		strings.Repeat("[", 64) + strings.Repeat("]", 64):  "",
		strings.Repeat("[", 65):                            "64 deep",
		`{"a": 1, "\u0061": 2}`:                            `duplicate key "a"`,
		`[{"a": {}, "b": [], "A": 2}]`:                     "letter case",
		`{"s": 1, "ſ": 2}`:                                 "letter case",
		`{"id": 1, "İd": 2}`:                               "letter case",
		`"\ud800"`:                                         "malformed",
		`{"a": 1,}`:                                        "malformed JSON at byte 7",
		`1 1`:                                              "more follows",
		``:                                                 "no value",
	} {
		if err := rawjson.Check([]byte(text)); (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func decode(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// Taking an object apart and putting it together changes neither it nor its text.
func FuzzObject(f *testing.F) {
	for _, seed := range []string{
		"{ \"a\\n\" :\r\n[1e400, {\"b\": null}] , \"c\":\"\\ud83d\\ude00\"}", `{"a":1,"a":2}`, `{"a":1}]`, `{"big":"` + strings.Repeat("x", 5000) + `","b":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		original := bytes.Clone(text)
		object, err := rawjson.Parse(text)
		checkErr := rawjson.Check(text)
		walkErr := rawjson.Walk(text, func([]string, []byte) {})
		if valid := json.Valid(text); !bytes.Equal(text, original) || !valid && (err == nil || checkErr == nil) || valid && walkErr != nil {
			t.Fatalf("valid: %t, but %v, %v and %v, leaving %q", valid, err, checkErr, walkErr, text)
		}
		if err != nil {
			return
		}
		rawjson.Flatten(text)
		want, _ := decode(original)
		rebuilt := object.With("\x00new", rawjson.Quote("x")).With("\x00new", object.Get("\x00new")).Value()
		if got, err := decode(rebuilt); err != nil || !reflect.DeepEqual(got, want) || bytes.ContainsAny(rebuilt, "\r\n") {
			t.Fatalf("came back as %q: %v", rebuilt, err)
		}
	})
}
