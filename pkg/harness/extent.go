package harness

import (
	"bytes"
	"strconv"

	"github.com/papd/papd/pkg/rawjson"
)

const (
	// maxReturned bounds the scope that a server may put in the log.
	maxReturned = 256
	// maxCounted bounds the text that is copied to count the records in it.
	maxCounted = 8 << 20
)

// extentOf returns how many records a result touched and its scope, as far as the
// server says. If it gives no number, that is the length of the result's one list.
func extentOf(result rawjson.Object) (records uint64, scope rawjson.Value) {
	meta := result.Object("_meta")
	if scope = meta.Get("papd/scope"); len(scope) > maxReturned {
		scope = nil
	}
	if said, err := strconv.ParseUint(string(meta.Get("papd/records")), 10, 63); err == nil {
		return said, scope
	}
	data := result.Get("structuredContent")
	if content := result.Get("content"); data == nil && len(content) <= maxCounted {
		if blocks, _ := rawjson.List(content); len(blocks) == 1 {
			block, _ := rawjson.Parse(blocks[0])
			data = []byte(block.Text("text"))
		}
	}
	if !bytes.ContainsRune(data, '[') {
		return 0, scope
	}
	if fields, err := rawjson.Parse(data); err == nil {
		data = nil
		for _, field := range fields {
			if !bytes.HasPrefix(field.Value, []byte("[")) {
				continue
			} else if data != nil {
				return 0, scope
			}
			data = field.Value
		}
	}
	return rawjson.Length(data), scope
}
