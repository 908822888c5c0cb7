package policy

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

// maxEmbedding is how many times JSON inside a string is looked into.
const maxEmbedding = 4

// A Classifier finds a label in a response: by a field, by a pattern in any text,
// or by a pattern in that field.
type Classifier struct {
	Label   string
	Field   string
	Pattern *regexp.Regexp
}

func (p *parser) classifiers(v strictyaml.Value) (list []Classifier) {
	for _, item := range v.NotBlank().Items() {
		f := item.Fields("label", "field", "pattern")
		c := Classifier{Pattern: readPattern(f["pattern"], "", "")}
		c.Field, _ = f["field"].Text()
		if !f["label"].Present() || !f["field"].Present() && !f["pattern"].Present() {
			item.Errorf("give a label and a field or a pattern, as in {label: protected, field: ssn}")
		}
		for _, c.Label = range p.labels(f["label"]) {
			list = append(list, c)
		}
	}
	return list
}

// String is the evidence for the label. It holds nothing of a response.
func (c Classifier) String() string {
	var parts []string
	if c.Field != "" {
		parts = append(parts, "field "+strictyaml.Quote(c.Field))
	}
	if c.Pattern != nil {
		parts = append(parts, "pattern "+c.Pattern.String())
	}
	return strings.Join(parts, " with ")
}

// Finds reports whether a message has the field or pattern, at any depth, in JSON
// inside its strings too. Where it can't tell, it has.
func (c Classifier) Finds(message rawjson.Object) bool {
	return slices.ContainsFunc(message, func(member rawjson.Member) bool {
		found, err := c.search(member.Value, strings.EqualFold(member.Name, c.Field), 0)
		return found || err != nil
	})
}

func (c Classifier) search(values []byte, inField bool, depth int) (found bool, err error) {
	isField := func(key string) bool { return strings.EqualFold(key, c.Field) }
	err = rawjson.Walk(values, func(under []string, text []byte) {
		if found {
			return
		}
		here := inField || c.Field == "" || slices.ContainsFunc(under, isField)
		switch {
		case text == nil:
			found = here && c.Pattern != nil && c.Pattern.MatchString(under[len(under)-1])
		case here && (c.Pattern == nil || c.Pattern.Match(text)):
			found = true
		default:
			found = c.findsEmbedded(text, here, depth+1)
		}
	})
	return found, err
}

func (c Classifier) findsEmbedded(text []byte, inField bool, depth int) bool {
	start := bytes.IndexAny(text, "{[")
	if start < 0 {
		return false
	} else if depth > maxEmbedding {
		return true
	}
	found, err := c.search(text[start:], inField, depth)
	if found || err == nil || c.Field == "" {
		return found
	}
	// JSON amid prose, or cut short.
	quoted := regexp.MustCompile(`(?i)["']` + regexp.QuoteMeta(c.Field) + `\\*["']\s*:`)
	return quoted.Match(text) && (c.Pattern == nil || c.Pattern.Match(text))
}
