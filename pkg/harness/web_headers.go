package harness

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// redirecting holds the headers with which a server may be told to act on another method,
// path or host than the request line's, which is what was decided.
var redirecting = []string{
	"x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-forwarded-method",
	"x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix", "x-envoy-original-path",
	"x-forwarded-host", "x-forwarded-server", "x-original-host", "x-host", "x-http-host-override",
}

// authenticating and authenticatingParameters hold the usual places of a secret, where
// a task could put one for an account of someone else's.
var (
	authenticating = []string{
		"authorization", "cookie", "x-api-key", "api-key", "apikey", "x-goog-api-key", "x-auth-token", "x-access-token",
		"private-token", "job-token", "deploy-token", "x-vault-token", "x-amz-security-token", "ocp-apim-subscription-key",
	}
	authenticatingParameters = []string{"access_token", "api_key", "apikey", "api-key", "private_token", "job_token", "oauth_token"}
)

// dropHeaders removes those with the given names, in any spelling that a server takes for the same.
func dropHeaders(header http.Header, names ...string) {
	for key := range header {
		dashed := strings.ReplaceAll(key, "_", "-")
		if slices.ContainsFunc(names, func(name string) bool { return len(name) == len(key) && strings.EqualFold(name, dashed) }) {
			delete(header, key)
		}
	}
}

// withoutParameters returns a query as it is, but for the parameters with those names.
func withoutParameters(query string, names ...string) string {
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		// Some servers part a query at a semicolon too.
		if !slices.ContainsFunc(strings.Split(pair, ";"), func(part string) bool {
			name, _, _ := strings.Cut(part, "=")
			name, _ = url.QueryUnescape(name)
			return slices.Contains(names, strings.ToLower(name))
		}) {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, "&")
}

func hasParameter(query, name string) bool {
	return query != "" && withoutParameters(query, name) != query
}
