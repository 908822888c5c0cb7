package policy

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPathPatterns(t *testing.T) {
	for pattern, paths := range map[string]struct{ inside, outside string }{
		"/":              {"/ // /a/..", "/a"},
		"/a":             {"/a //a /%61 /b/../a", "/a/ /A /ab /a;x /a/b"},
		"/a/*":           {"/a/b /a/b;v=1 /a/.b", "/a /a/ /a/b/c /a/b%2Fc /a/b%252Fc /a/;x"},
		"/a/**":          {"/a /a/ /a/b/c /a/b%2Fc /a/%2F/c", "/ab /a%2Fb /a/../b"},
		"/**/*.json":     {"/a.json /a/b/c.json", "/a.json/b /admin;.json /admin%3F.json /admin%23.json"},
		"/p/a%2Fb/**":    {"/p/a%2Fb/issues /p/a%2fb", "/p/a/b/issues /p/a%2Fb%2Fc"},
		"/@acme/**":      {"/@acme%2fpkg /@acme/pkg/-/pkg.tgz", "/@other%2fpkg /@acme%2fa%2fb /x%2f@acme"},
		"/refs?s=pull":   {"/refs?s=pull", "/refs /refs?s=push /refs?s=pull&s=push"},
		"/caf\u00e9/a b": {"/caf%C3%A9/a%20b /caf%c3%a9/a%20b", "/cafe/a%20b"},
	} {
		p, err := ParsePathPattern(pattern)
		if err != nil {
			t.Fatal(pattern, err)
		}
		for want, targets := range map[bool]string{true: paths.inside, false: paths.outside} {
			for target := range strings.FieldsSeq(targets) {
				raw, query, _ := strings.Cut(target, "?")
				if parsed, err := ParsePath(raw); err != nil || p.Matches(parsed, query) != want {
					t.Errorf("%s in %s: want %t (%v)", target, pattern, want, err)
				}
			}
		}
	}
}

// readings returns a path as servers of several kinds take it.
func readings(sent string) (all []string) {
	once, _ := url.PathUnescape(sent)
	for _, decoded := range []string{sent, once, fullyDecoded(sent)} {
		var servlet []string
		for segment := range strings.SplitSeq(decoded, "/") {
			segment, _, _ = strings.Cut(segment, ";")
			servlet = append(servlet, segment)
		}
		for _, reading := range []string{decoded, strings.Join(servlet, "/"), strings.ReplaceAll(decoded, `\`, "/")} {
			all = append(all, path.Clean(reading))
		}
	}
	return all
}

// checkPath wants a path to be sent as it was decided, to stay inside what allows it
// for every server, and to get the label of all that any server could take it for.
func checkPath(t interface{ Fatalf(string, ...any) }, raw string) {
	p, err := ParsePath(raw)
	if err != nil {
		return
	}
	plain, _ := url.PathUnescape(p.String())
	if again, err := ParsePath(p.String()); len(p.String()) <= maxPath && (err != nil || again.String() != p.String()) {
		t.Fatalf("%q became %q, and then %q, %v", raw, p, again, err)
	} else if sent := (&url.URL{Path: plain, RawPath: p.String()}).RequestURI(); sent != p.String() {
		t.Fatalf("%q was decided as %q and sent as %q", raw, p, sent)
	}
	docs, _ := ParsePathPattern("/docs/**")
	for _, reading := range readings(p.String()) {
		inside := strings.HasPrefix(reading+"/", "/docs/")
		if docs.Matches(p, "") && !inside || inside && !docs.MayMatch(p) {
			t.Fatalf("%q is sent as %q, which a server may take for %q", raw, p, reading)
		}
	}
}

func TestNoServerDisagreesAboutAPath(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"/", "/", "/", "docs", "docs", "a", ".", "..", "%2e", "%2E", "%2f", "%25", "%252e", "%252f", "2e", "2f", ";", "%3b", `\`, "%5c", "@", "%64ocs", " ", "%", "#", "é",
	})
	rapid.Check(t, func(t *rapid.T) {
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(pieces, 0, 10), 50, 50).Draw(t, "paths") {
			checkPath(t, "/"+strings.Join(parts, ""))
			checkPath(t, "/docs/"+strings.Join(parts, ""))
		}
	})
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/docs/a", "/docs/..;/a", "/docs/%252e%252e/a", "//docs%2f@a%2fb"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) { checkPath(t, raw) })
}
