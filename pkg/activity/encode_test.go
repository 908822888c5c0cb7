package activity

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
)

// fillFields gives about half of a struct's fields a value, whatever fields it has.
func fillFields(t *rapid.T, v reflect.Value) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ -~]*`), rapid.Just("\xff\x7f"))
	for field, value := range v.Fields() {
		if rapid.Bool().Draw(t, "unset") {
			continue
		}
		switch value.Interface().(type) {
		case time.Time:
			value.Set(reflect.ValueOf(time.Unix(0, rapid.Int64().Draw(t, field.Name)).UTC()))
		case json.RawMessage:
			value.SetBytes([]byte(rapid.SampledFrom([]string{"", "null", `{ "a": ["<` + "\u202e" + `", 1.0] }`}).Draw(t, field.Name)))
		case []string:
			value.Set(reflect.ValueOf(rapid.SliceOfN(text, 0, 2).Draw(t, field.Name)))
		case int:
			value.SetInt(rapid.Int64().Draw(t, field.Name))
		case uint32, uint64:
			value.SetUint(rapid.Uint64().Draw(t, field.Name))
		default:
			if value.Kind() == reflect.Struct {
				fillFields(t, value)
			} else {
				value.SetString(text.Draw(t, field.Name))
			}
		}
	}
}

// A field added to Event but not to AppendEvent would be neither logged nor told apart in repeats.
func TestEncodeAgreesWithTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var e event.Event
		fillFields(t, reflect.ValueOf(&e).Elem())
		line, err := encode(e)
		e.Schema, e.Seq = event.Schema, 7
		if want, _ := marshalInert(&e); err != nil || string(appendNumbered(nil, line, 7)) != string(want)+"\n" {
			t.Fatalf("got  %s\nwant %s\n%v", line, want, err)
		}
	})
}

func TestWhatIsNotJSONIsNotEncoded(t *testing.T) {
	for _, e := range []event.Event{{Resolved: []byte(`{"a"`)}, {Time: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}} {
		if line, err := encode(e); err == nil {
			t.Errorf("got %s", line)
		}
	}
}

func TestAServersScopeCannotPassForTheRecordsNumber(t *testing.T) {
	e := denial("t", "a")
	e.Returned = []byte(`{"a":1,"seq":5}`)
	line, err := encode(e)
	check(t, err)
	if without, with := seqOf(trim(line)), seqOf(trim(appendNumbered(nil, line, 12))); without != 0 || with != 12 {
		t.Errorf("got %d without a number, and %d for 12", without, with)
	}
}
