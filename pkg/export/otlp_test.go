package export

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"
)

// repeated returns each value of a field of a message, which must be well formed.
func repeated(t fataler, m []byte, wanted protowire.Number) (values [][]byte) {
	for len(m) > 0 {
		field, _, size := protowire.ConsumeField(m)
		if size < 0 {
			t.Fatalf("malformed at %q", m)
		}
		if field == wanted {
			value, _ := fieldOf(m[:size], field)
			values = append(values, value)
		}
		m = m[size:]
	}
	return values
}

func attributesOf(t fataler, logRecord []byte) map[string]string {
	pairs := map[string]string{}
	for _, pair := range repeated(t, logRecord, recordAttributes) {
		key, value := repeated(t, pair, pairKey)[0], repeated(t, pair, pairValue)[0]
		if _, twice := pairs[string(key)]; twice {
			t.Fatalf("%s comes twice", key)
		}
		text, _ := fieldOf(value, valueString)
		if _, number := fieldOf(value, valueInt); text == nil {
			text = fmt.Append(nil, number)
		}
		pairs[string(key)] = string(text)
	}
	return pairs
}

func bodyOf(t fataler, logRecord []byte) []byte {
	return repeated(t, repeated(t, logRecord, recordBody)[0], valueString)[0]
}

func TestAttributes(t *testing.T) {
	for fields, want := range map[string]string{
		`"component":"network","resource":"tls://a.example:443","address":"192.0.2.1","process":{"pid":7,"name":"curl"},"count":3,"capability":"web"`: "" +
			"server.address=a.example server.port=443 network.peer.address=192.0.2.1 network.transport=tcp process.pid=7 process.title=curl papd.count=3 " +
			"user.name=alice gen_ai.agent.name=agent.py session.id=t1 security_rule.ruleset.name=job security_rule.name=web papd.decision=allow",
		`"component":"network","resource":"listen:80/udp","address":"192.0.2.1"`:                   "network.local.port=80 network.transport=udp server.address=",
		`"component":"dns","resource":"a.example","seq":4`:                                         "dns.question.name=a.example log.record.uid=2000000000005000000-4",
		`"component":"harness","resource":"resource:file:///a"`:                                    "mcp.resource.uri=file:///a gen_ai.tool.name=",
		`"component":"harness","resource":"https://a.example/","http":{"method":"GET","status":2}`: "url.full=https://a.example/ http.request.method=GET http.response.status_code=2",
		`"component":"harness","resource":"https://a.example/","http":{"method":"get"}`:            "http.request.method=_OTHER http.request.method_original=get",
	} {
		logRecord, _, err := new(encoder).encode([]byte(sample + fields + "}"))
		got := attributesOf(t, logRecord)
		for pair := range strings.FieldsSeq(want) {
			if key, value, _ := strings.Cut(pair, "="); err != nil || got[key] != value {
				t.Errorf("%s\n%s is %q, want %q (%v)", fields, key, got[key], value, err)
			}
		}
	}
}

// checkRecord looks for what would make a receiver refuse the record's whole batch.
func checkRecord(t fataler, c *encoder, line []byte) error {
	logRecord, _, err := c.encode(line)
	if err != nil {
		return err
	}
	if body := bodyOf(t, logRecord); !json.Valid(body) || !utf8.Valid(body) || !utf8.ValidString(fmt.Sprint(attributesOf(t, logRecord))) {
		t.Fatalf("%q gave %q", line, logRecord)
	}
	trace, _ := fieldOf(logRecord, recordTraceID)
	if span, _ := fieldOf(logRecord, recordSpanID); trace != nil && len(trace) != 16 || span != nil && len(span) != 8 {
		t.Fatalf("%q has the ids %x and %x", line, trace, span)
	}
	return nil
}

func TestAnyEventEncodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line, _ := json.Marshal(anyEvent(t))
		if err := checkRecord(t, &encoder{asOCSF: rapid.Bool().Draw(t, "ocsf")}, line); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzLine(f *testing.F) {
	f.Add([]byte(sample+`"component":"network","resource":"tls://[::1]:443","host":"\ud800`+"\xff\"}"), true)
	f.Add([]byte(sample+`"component":"harness","resource":"https://a/b","trace_id":"00","newer":[1]}`), false)
	f.Fuzz(func(t *testing.T, line []byte, ocsf bool) { _ = checkRecord(t, &encoder{asOCSF: ocsf}, line) })
}

func FuzzAnswer(f *testing.F) {
	f.Add(200, "3", partialSuccess(2, "old"))
	f.Add(429, "Wed, 18 May 2033 03:33:20 GMT", []byte("\x12\x04slow\x0a\xff"))
	f.Fuzz(func(t *testing.T, code int, wait string, answer []byte) {
		_, err := readAnswer(&http.Response{StatusCode: code, Header: http.Header{"Content-Type": {protobufType}, "Retry-After": {wait}}}, answer)
		if d := retryAfter(wait); (err == nil) != (code/100 == 2) || d < 0 || d > maxRetryAfter {
			t.Fatalf("got %v, and a wait of %s", err, d)
		}
	})
}

func partialSuccess(rejected uint64, why string) []byte {
	var partial, response message
	partial.number(partialRejected, rejected)
	partial.text(partialMessage, why)
	response.bytes(responsePartialSuccess, partial)
	return response
}
