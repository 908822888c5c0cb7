package event

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

type property struct {
	Type, Description string
	Required, Enum    []string
	Const             string
	Properties        map[string]property
}

func TestSchemaAndManualAgreeWithTheStruct(t *testing.T) {
	var schema property
	if err := json.Unmarshal([]byte(JSONSchema), &schema); err != nil {
		t.Fatal(err)
	}
	agree(t, "event", schema, reflect.TypeFor[Event]())
	if got := schema.Properties["schema"].Const; got != Schema {
		t.Errorf("the schema is for %q", got)
	}
	manual, err := os.ReadFile("../../docs/log.md")
	if err != nil {
		t.Fatal(err)
	}
	for name := range schema.Properties {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/log.md lacks the field %s", name)
		}
	}
}

func agree(t *testing.T, path string, p property, goType reflect.Type) {
	want := map[reflect.Kind]string{
		reflect.String: "string", reflect.Slice: "array", reflect.Struct: "object",
		reflect.Int: "integer", reflect.Uint32: "integer", reflect.Uint64: "integer",
	}[goType.Kind()]
	switch {
	case goType == reflect.TypeFor[time.Time]():
		want = "string"
	case goType == reflect.TypeFor[json.RawMessage](), want == "string" && (p.Enum != nil || p.Const != ""):
		want = ""
	}
	if p.Type != want || p.Description == "" {
		t.Errorf("%s needs the type %q and a description in event-1.schema.json, and has %+v", path, want, p)
	}
	if want != "object" {
		return
	}
	var required []string
	for field := range goType.Fields() {
		name, omitted, _ := strings.Cut(field.Tag.Get("json"), ",")
		if agree(t, path+"."+name, p.Properties[name], field.Type); omitted == "" {
			required = append(required, name)
		}
	}
	if !slices.Equal(p.Required, required) || len(p.Properties) != goType.NumField() {
		t.Errorf("%s has %d properties and requires %q; the struct has %d and %q", path, len(p.Properties), p.Required, goType.NumField(), required)
	}
}
