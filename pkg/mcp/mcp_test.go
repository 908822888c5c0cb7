package mcp_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

func messages(kind, body string, limit int) (texts []string, err error) {
	response := &http.Response{
		Header: http.Header{"Content-Type": {kind}}, ContentLength: -1, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(body))),
	}
	err = mcp.ReadMessages(response, limit, func(text []byte) bool {
		texts = append(texts, string(text))
		return true
	})
	return texts, err
}

func TestEventsAsServersWriteThem(t *testing.T) {
	const stream = "\ufeffdata: a\r\n\r\n: comment\nid: 1\ndata:\n\nevent: message\ndata:b\ndata: c\n\ndata: last"
	if got, err := messages("Text/Event-Stream; charset=utf-8", stream, 100); err != nil || !slices.Equal(got, []string{" a", "b\n c", " last"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatIsTooLargeIsNeverCutShort(t *testing.T) {
	long := strings.Repeat("x", 9000)
	for _, c := range [][2]string{{"application/json", long + long}, {"text/event-stream", "data:" + long + long}, {"text/event-stream", "data:" + long + "\ndata:" + long}} {
		if got, err := messages(c[0], c[1], 10_000); !errors.As(err, new(*mcp.TooLargeError)) || got != nil {
			t.Errorf("%s: got %d messages, %v", c[0], len(got), err)
		}
	}
	if got, err := messages("application/json", long, len(long)); err != nil || got[0] != long {
		t.Errorf("at the limit: %v", err)
	}
	lines := bufio.NewReader(strings.NewReader("first" + long + long + "last\nnext\n"))
	_, err := mcp.ReadLine(lines, 10_000)
	if tooLarge, ok := errors.AsType[*mcp.TooLargeError](err); !ok || !bytes.HasPrefix(tooLarge.Ends, []byte("first")) || !bytes.Contains(tooLarge.Ends, []byte("last")) {
		t.Errorf("got %v", err)
	}
	if next, err := mcp.ReadLine(lines, 10_000); string(next) != "next" {
		t.Errorf("the next line is %q, %v", next, err)
	}
}

func TestArgumentsAreMirroredAsText(t *testing.T) {
	schema, _ := rawjson.Parse([]byte(`{"properties": {"a": {"x-mcp-header": "A"}, "b": {"x-mcp-header": "Bad: name"},
		"c": {"properties": {"d": {"x-mcp-header": "D"}}}, "e": {"x-mcp-header": "E"}}}`))
	args, _ := rawjson.Parse([]byte(`{"a": "x\r\nInjected: 1", "b": 1, "c": {"d": 42}, "e": null}`))
	header := http.Header{}
	mcp.MirrorArguments(header, schema, args)
	if a := header.Get("Mcp-Param-A"); len(header) != 2 || header.Get("Mcp-Param-D") != "42" || strings.Contains(a, "\n") || mcp.DecodeHeader(a) != "x\r\nInjected: 1" {
		t.Errorf("got %q", header)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add("{\"jsonrpc\":\"2.0\",\n\"id\":\"a\",\"method\":\"m\",\"params\":{\"a\":[\r1]}}")
	f.Add(`{"jsonrpc":"2.0","id":null,"error":{"code":1},"result":{}}`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = messages("text/event-stream", text, 64)
		if mcp.DecodeHeader(mcp.EncodeHeader(text)) != text {
			t.Fatalf("%q does not survive a header", text)
		}
		m, err := mcp.Parse([]byte(text))
		if err != nil {
			return
		}
		line := m.Line()
		if again, err := mcp.Parse(bytes.Clone(line)); err != nil || bytes.IndexAny(line, "\r\n") != len(line)-1 || again.IsError != m.IsError || len(again.Body) != len(m.Body) {
			t.Fatalf("%q became %q: %v", text, line, err)
		}
	})
}
