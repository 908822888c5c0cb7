package upstream

import (
	"fmt"
	"testing"

	"github.com/papd/papd/pkg/rawjson"
)

func TestArgumentsOfATool(t *testing.T) {
	for schema, want := range map[string]string{
		`{"properties": {"a": {}, "b": true}}`:                  `[]string{"a", "b"}`,
		`{"properties": {}}`:                                    `[]string{}`,
		`{"additionalProperties": false}`:                       `[]string{}`,
		`{"type": "object"}`:                                    `[]string(nil)`,
		`{"properties": {"a": {}}, "allOf": [{"$ref": "#/x"}]}`: `[]string(nil)`,
	} {
		item := newItem(Tools, rawjson.Value(`{"name": "t", "inputSchema": `+schema+`}`))
		if got := fmt.Sprintf("%#v", item.Arguments); got != want {
			t.Errorf("%s: got %s, want %s", schema, got, want)
		}
	}
}

func TestDigestIgnoresOnlySpelling(t *testing.T) {
	digest := func(text string) string { return newItem(Tools, rawjson.Value(text)).Digest }
	pinned := digest(`{"name":"t","x":9007199254740993}`)
	if digest(`{ "x": 9007199254740993, "name": "\u0074" }`) != pinned || digest(`{"name":"t","x":9007199254740992}`) == pinned {
		t.Error("the digest must change with the meaning, and with nothing else")
	}
	if newItem(Tools, rawjson.Value(`{"name":"t","inputSchema":{"a":1,"a":2}}`)) != nil {
		t.Error("a definition with duplicate keys was taken")
	}
}
