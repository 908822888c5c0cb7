package policy

import (
	"net/http"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/strictyaml"
)

var commonMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
	"QUERY", "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE",
}

// requests reads what a capability asks of the traffic to its destinations.
func (p *parser) requests(c *Capability, f fields) {
	if f["methods"].Present() {
		c.Methods = []string{}
	}
	for text, at := range shortList(f["methods"].NotBlank()) {
		if c.Methods = append(c.Methods, strings.ToUpper(text)); !slices.Contains(commonMethods, strings.ToUpper(text)) {
			at.Errorf("no method %s%s", strictyaml.Quote(text), strictyaml.Hint(text, commonMethods))
		}
	}
	if f["paths"].Present() {
		c.Paths = []PathPattern{}
	}
	for text, at := range shortList(f["paths"].NotBlank()) {
		pattern, err := ParsePathPattern(text)
		if c.Paths = append(c.Paths, pattern); err != nil {
			at.Errorf("%s: %v", strictyaml.Quote(text), err)
		}
	}
	if text, ok := f["credential"].NotBlank().Text(); ok {
		CheckName(text, f["credential"])
		c.Credential = strings.ToLower(text)
	}
	c.Labels, c.LabelIf = p.labels(f["label"]), p.classifiers(f["label_if"])
	checkMediated(c, f["to"])
}

// checkMediated refuses rules about requests for a destination that has none.
func checkMediated(c *Capability, at strictyaml.Value) {
	for _, d := range c.To {
		switch {
		case c.mediates(&d) && d.Scheme != SchemeTLS && d.Scheme != SchemeHTTP:
			at.Errorf("%s: papd sees the requests of https:// and http:// destinations only, so it can't apply methods, paths, "+
				"a credential or label_if here; give this destination a capability of its own", d)
		case c.Credential != "" && d.Scheme == SchemeHTTP && !d.AllowPrivate:
			at.Errorf("%s: the credential would cross the internet in the clear; use https://", d)
		}
	}
}
