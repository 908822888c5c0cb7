package export

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")
	os.Exit(m.Run())
}

// sample is the start of a record. Later fields replace these.
const sample = `{"schema":"papd.event/1","time":"2033-05-18T03:33:20.005Z","task":"t1","template":"job","principal":"user:alice",` +
	`"actor":"agent.py","decision":"allow","reason":"granted","state":"baseline","version":1,"policy":"sha256:ab",`

type fataler interface{ Fatalf(string, ...any) }

// flatOCSF returns each value of an event's OCSF by its path, and the line itself.
func flatOCSF(t fataler, e *event.Event) (values map[string]string, line []byte) {
	line, err := OCSF(e)
	decoder := json.NewDecoder(strings.NewReader(string(line)))
	decoder.UseNumber()
	var whole any
	if err != nil || decoder.Decode(&whole) != nil {
		t.Fatalf("%+v gave %s, %v", e, line, err)
	}
	values = map[string]string{}
	var visit func(path string, value any)
	visit = func(path string, value any) {
		values[strings.TrimPrefix(path, ".")] = fmt.Sprint(value)
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				visit(path+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				visit(path+"."+strconv.Itoa(i), inner)
			}
		}
	}
	visit("", whole)
	return values, line
}

func TestOCSFPlaces(t *testing.T) {
	// A path with nothing after its = must be absent.
	for fields, want := range map[string]string{
		`"component":"network","operation":"connect","resource":"tls://a.example:443","host":"a.example","address":"192.0.2.1",` +
			`"capability":"web","process":{"pid":7,"name":"curl"},"count":3,"seq":9,"graph":"t0","delegation":"d1"`: `
			type_uid=400101; class_uid=4001; category_uid=4; type_name=Network Activity: Open; time=2000000000005; count=3; severity_id=1
			action_id=1; disposition_id=1; status_id=1; status_code=granted; is_alert=false; message=allow connect tls://a.example:443: granted
			actor.user.name=alice; actor.user.uid=user:alice; actor.app_name=agent.py; actor.session.uid=t1; actor.session.credential_uid=d1
			actor.process.pid=7; actor.process.name=curl; policy.name=job; policy.uid=sha256:ab; firewall_rule.name=web
			dst_endpoint.hostname=a.example; dst_endpoint.ip=192.0.2.1; dst_endpoint.port=443; src_endpoint.instance_uid=t1
			connection_info.direction_id=2; connection_info.protocol_name=tcp; connection_info.protocol_num=6; app_protocol_name=tls
			metadata.version=1.8.0; metadata.profiles=[security_control host]; metadata.uid=2000000000005000000-9; metadata.sequence=9
			metadata.correlation_uid=t0; metadata.event_code=connect; metadata.product.feature.name=network; unmapped.state=baseline`,
		`"component":"network","operation":"send","resource":"udp://[2001:db8::1]:53","address":"2001:db8::1","decision":"deny","reason":"unlisted"`: `
			type_uid=400105; action_id=2; disposition_id=2; status_id=2; severity_id=2; count=1; metadata.uid=; firewall_rule=; actor.process=
			dst_endpoint.ip=2001:db8::1; dst_endpoint.hostname=; dst_endpoint.port=53; connection_info.protocol_num=17`,
		`"component":"network","operation":"connect","resource":"host://5432","address":"127.0.0.1","decision":"deny","reason":"ratcheted"`: `
			type_uid=400105; severity_id=4; is_alert=true; dst_endpoint.port=5432; connection_info.protocol_name=tcp`,
		`"component":"network","operation":"close","resource":"tcp://192.0.2.1:22","decision":"deny","reason":"ratcheted"`: `
			type_uid=400103; action_id=2; is_alert=false; dst_endpoint.ip=192.0.2.1`,
		`"component":"network","operation":"accept","resource":"listen:8080/tcp","address":"192.0.2.9"`: `
			type_uid=400101; src_endpoint.ip=192.0.2.9; src_endpoint.port=; dst_endpoint.port=8080; dst_endpoint.instance_uid=t1; connection_info.direction_id=1`,
		`"component":"network","operation":"socket","resource":"ip-protocol:132","decision":"deny","reason":"socket_kind"`: `
			type_uid=400105; dst_endpoint=; connection_info.protocol_num=132`,
		`"component":"network","operation":"connect","resource":"tls://a.example:443","mode":"observe","reason":"would_deny"`: `
			type_uid=400101; action_id=1; disposition_id=15; severity_id=2; unmapped.mode=observe`,
		`"component":"dns","operation":"resolve","resource":"a.example","decision":"deny","reason":"search_domain"`: `
			type_uid=400301; query.hostname=a.example; action_id=2; severity_id=1`,

		`"component":"harness","operation":"create","resource":"https://a.example/v1","http":{"method":"POST","path":"/v1"},` +
			`"request":"r1","client":{"agent":"curl/8"},"trace_id":"0af7651916cd43dd8448eb211c80319c"`: `
			type_uid=400206; activity_name=Post; http_request.http_method=POST; http_request.url.url_string=https://a.example/v1; http_request.url.path=/v1
			http_request.uid=r1; http_request.user_agent=curl/8; dst_endpoint.hostname=a.example; dst_endpoint.port=443; http_response=
			trace.uid=0af7651916cd43dd8448eb211c80319c; metadata.profiles=[security_control host trace]`,
		`"component":"harness","operation":"release","resource":"http://a.example:81/","http":{"method":"PATCH","path":"/","status":404},"bytes":{"sent":1,"received":2}`: `
			type_uid=400209; http_response.code=404; action_id=1; status_id=2; traffic.bytes_out=1; traffic.bytes_in=2; dst_endpoint.port=81`,
		`"component":"harness","operation":"read","resource":"https://a.example/","http":{"method":"PROPFIND","path":"/"}`: `
			type_uid=400299; activity_name=PROPFIND; type_name=HTTP Activity: Other; http_request.http_method=`,

		`"component":"harness","operation":"read","resource":"tool:read_ledger","server":"ledger","request":"r1","tenant":"acme","resolved":{"n":9007199254740993}`: `
			type_uid=600302; api.operation=read_ledger; api.service.name=ledger; api.request.uid=r1; resources.0.type=tool
			metadata.tenant_uid=acme; unmapped.resolved.n=9007199254740993`,
		`"component":"harness","operation":"delete","resource":"tool:drop","decision":"hold"`:      `type_uid=600304; action_id=4; disposition_id=14; status_id=0`,
		`"component":"harness","operation":"update","resource":"tool:refund","approval":"a1"`:      `type_uid=600303; action_id=1; disposition_id=8`,
		`"component":"harness","operation":"release","resource":"tool:echo","outcome":"error"`:     `type_uid=600399; activity_name=release; status_id=2; status_detail=error`,
		`"component":"harness","operation":"release","decision":"deny","reason":"upstream_failed"`: `action_id=2; disposition_id=27`,
		`"component":"broker","operation":"mint","resource":"token","decision":"defer"`:            `type_uid=600399; activity_name=mint; api.operation=token; action_id=0`,
		`"component":"harness","operation":"launch","resource":"server:ledger"`:                    `type_uid=600203; app.name=server:ledger`,

		`"component":"engine","operation":"start","resource":"task:t1"`:                  `type_uid=300201; category_uid=3; user.name=alice; session.uid=t1; service.name=papd`,
		`"component":"engine","operation":"end","resource":"task:t1","outcome":"exit 0"`: `type_uid=300202; status_detail=exit 0`,
		`"component":"ratchet","operation":"transition","resource":"protected","labels":["protected"],"removed":["web","mail"]`: `
			type_uid=300502; user.name=alice; privileges=[web mail]; disposition_id=24; metadata.labels=[protected]; resources.0.name=t1`,
		`"component":"ratchet","operation":"transition","resource":"protected"`: `privileges=[]`,
		`"component":"engine","operation":"declassify","resource":"result:r-1","actor":"user:bob","evidence":"checked"`: `
			type_uid=300403; actor.user.name=bob; entity.user.name=alice; entity.name=r-1; entity.type=result; comment=checked`,
		`"component":"engine","operation":"input","resource":"/in/a:b"`: `type_uid=300402; entity.name=/in/a:b; entity.type=input`,
		`"component":"engine","operation":"install","resource":"template:job","task":""`: `
			type_uid=300401; entity.name=job; entity.type_id=5; entity.version=sha256:ab; actor.user.name=alice; actor.session=`,
		`"component":"engine","operation":"install","reason":"changed","previous_policy":"sha256:01"`: `
			type_uid=300403; entity.version=sha256:01; entity_result.version=sha256:ab`,
		`"component":"engine","operation":"prune","resource":"log"`:                        `type_uid=100802; action_id=1`,
		`"component":"engine","operation":"uninstall","resource":"template:job","task":""`: `type_uid=300404`,
		`"component":"engine","operation":"lose","decision":"deny","reason":"overflow","count":5000000000,"seq":5000000000`: `
			type_uid=100899; activity_name=lose; log_name=papd.activity; action_id=3; is_alert=true; count=2147483647; metadata.sequence=; unmapped.count=5000000000`,
		`"component":"engine","operation":"gap","task":"","template":"","principal":"","actor":"","policy":"",` +
			`"gap":{"from":"2033-05-18T03:33:00Z","to":"2033-05-18T03:33:20Z"}`: `
			type_uid=100808; actor=map[app_name:papd]; policy=; start_time=1999999980000; end_time=2000000000000`,
	} {
		var e event.Event
		if err := json.Unmarshal([]byte(sample+fields+"}"), &e); err != nil {
			t.Fatal(err)
		}
		got, _ := flatOCSF(t, &e)
		for _, pair := range strings.FieldsFunc(want, func(r rune) bool { return r == ';' || r == '\n' }) {
			if path, value, _ := strings.Cut(strings.TrimSpace(pair), "="); got[path] != value {
				t.Errorf("%s\n%s is %q, want %q", fields, path, got[path], value)
			}
		}
	}
}

// anyEvent makes events of any vocabulary and any text, with any fields missing.
func anyEvent(t *rapid.T) *event.Event {
	text := func(usual string) string {
		return rapid.OneOf(rapid.SampledFrom(append(strings.Fields(usual), "")), rapid.String()).Draw(t, "text")
	}
	number := func() uint64 { return rapid.SampledFrom([]uint64{0, 1, 404, math.MaxUint64}).Draw(t, "number") }
	return &event.Event{
		Schema: text(event.Schema), Time: time.Unix(int64(uint32(number())), 0).UTC(), Task: text("t1"), Template: text("job"), Policy: text("ab"),
		Principal: text("user:alice user:"), Actor: text("sh user:bob user:"), Component: event.Component(text("network dns harness engine ratchet broker")),
		Operation: event.Operation(text("connect send accept socket close resolve transition start readopt end lose install uninstall gap prune " +
			"read create update delete call store ask release launch input declassify")),
		Resource: text("tls://a:443 tcp://[::1]:99999 udp://[ host:// listen:1/tcp ip-protocol:999 https:// http://a/%zz tool: result:1 :") + text(""),
		Decision: event.Decision(text("allow deny hold")), Reason: event.Reason(text("granted would_deny ratcheted quiet changed")),
		Host: text("a.example 192.0.2.1"), Address: text("192.0.2.1 fe80::1%eth0 192.0.2.1:80"), Capability: text("web"), Server: text("s"),
		Process: event.Process{PID: uint32(number()), Name: text("curl")}, Bytes: event.Bytes{Sent: number()}, Count: number(), Seq: number(),
		Labels: rapid.SliceOfN(rapid.String(), 0, 2).Draw(t, "labels"), Removed: rapid.SliceOfN(rapid.String(), 0, 2).Draw(t, "removed"),
		HTTP:    rapid.SampledFrom([]event.HTTP{{}, {}, {}, {Status: 200}, {Method: text("GET get"), Path: text("/")}}).Draw(t, "http"),
		Client:  event.Client{Agent: text("curl/8")},
		Request: text("r1"), TraceID: text("0af7651916cd43dd8448eb211c80319c 0af7"), SpanID: text("b7ad6b7169203331"), Delegation: text("d1"),
		Requested: rapid.SampledFrom([]json.RawMessage{nil, []byte(`{"a":1e999,"a":"\ud800"}`)}).Draw(t, "requested"),
	}
}

// required has what each class must have beyond the base event; a | is "or".
var required = map[string]string{
	"1008": "log_name", "3002": "user service", "3004": "entity.name", "3005": "user privileges",
	"4001": "src_endpoint|dst_endpoint connection_info.direction_id", "4002": "http_request", "4003": "src_endpoint query.hostname",
	"6002": "app.name", "6003": "src_endpoint api.operation resources.0.name",
}

func TestAnyEventIsWholeValidAndInert(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := anyEvent(t)
		got, line := flatOCSF(t, e)
		has := func(path string) bool { _, ok := got[path]; return ok }
		needs, known := required[got["class_uid"]]
		for paths := range strings.FieldsSeq(needs + " time severity_id action_id disposition_id actor.app_name metadata.product.name device.type_id") {
			if !known || !slices.ContainsFunc(strings.Split(paths, "|"), has) {
				t.Fatalf("no %s in %s", paths, line)
			}
		}
		if got["type_uid"] != fmt.Sprintf("%s%02s", got["class_uid"], got["activity_id"]) {
			t.Fatalf("type_uid is wrong in %s", line)
		}
		for path, value := range got {
			_, notIP := netip.ParseAddr(value)
			if value == "map[]" && !strings.HasPrefix(path, "unmapped") || strings.HasSuffix(path, ".ip") && notIP != nil {
				t.Fatalf("%s is %s in %s", path, value, line)
			}
		}
		if strings.ContainsFunc(string(line)+got["message"], func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Fatalf("not inert: %q", line)
		}
		var kept struct{ Unmapped event.Event }
		var logged event.Event
		original, _ := json.Marshal(e)
		if json.Unmarshal(line, &kept) != nil || json.Unmarshal(original, &logged) != nil || !reflect.DeepEqual(kept.Unmapped, logged) {
			t.Fatalf("%s lacks some of %s", line, original)
		}
	})
}
