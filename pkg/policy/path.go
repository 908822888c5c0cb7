package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxPath bounds a request's path, and a pattern.
const maxPath = 8192

// A Path is a request's, in the one spelling that is both decided and sent.
type Path struct {
	text string
	// Servers differ in what they take for a segment, so there are two readings:
	// by the slashes alone, and with every escape undone and nothing empty or after a ";".
	strict, lenient []string
}

// String returns the path as it is sent.
func (p Path) String() string { return p.text }

var errAmbiguous = errors.New("servers would not agree on what the path means")

// ParsePath normalises a path as a request line has it: dot segments are resolved,
// doubled slashes joined, and each byte is given one spelling. It refuses a path that
// some server would still take for another place.
func ParsePath(raw string) (Path, error) {
	if !strings.HasPrefix(raw, "/") || len(raw) > maxPath {
		return Path{}, fmt.Errorf("a path starts with / and has at most %d bytes", maxPath)
	}
	var sent []string
	var p Path
	parts := strings.Split(raw[1:], "/")
	for i, part := range parts {
		segment, err := url.PathUnescape(part)
		if err != nil {
			return Path{}, errors.New("the path has a malformed % escape")
		}
		if segment == ".." && len(sent) > 0 {
			sent, p.strict = sent[:len(sent)-1], p.strict[:len(p.strict)-1]
		}
		if segment == "." || segment == ".." || segment == "" {
			if i < len(parts)-1 {
				continue
			}
			segment, part = "", "" // a trailing slash
		}
		sent, p.strict = append(sent, respell(part)), append(p.strict, segment)
	}
	for _, segment := range p.strict {
		segment = fullyDecoded(segment)
		if !utf8.ValidString(segment) || strings.ContainsFunc(segment, func(r rune) bool { return r < ' ' || r == '\\' || r == 0x7f }) {
			return Path{}, fmt.Errorf("%w: it has a backslash, a control character or malformed UTF-8", errAmbiguous)
		}
		for inner := range strings.SplitSeq(segment, "/") {
			if end := strings.IndexAny(inner, ";?#"); end >= 0 {
				inner = inner[:end]
			}
			if inner != "" && strings.Trim(inner, ". ") == "" {
				return Path{}, fmt.Errorf("%w: it hides a dot segment", errAmbiguous)
			} else if inner != "" {
				p.lenient = append(p.lenient, inner)
			}
		}
	}
	p.text = "/" + strings.Join(sent, "/")
	return p, nil
}

// respell writes a well-formed segment with its unreserved bytes plain and those that
// can't stand in a URL escaped. The others keep their form, to which a server may give meaning.
func respell(segment string) string {
	unreserved := func(c byte) bool { return c == '.' || c == '~' || !notInLabel(lowerASCII(rune(c))) }
	var b strings.Builder
	for i := 0; i < len(segment); i++ {
		switch c := segment[i]; {
		case c == '%':
			escape := segment[i : i+3]
			if plain, _ := url.PathUnescape(escape); unreserved(plain[0]) {
				escape = plain
			}
			b.WriteString(escape)
			i += 2
		case unreserved(c) || strings.IndexByte("!$&'()*+,;=:@[]", c) >= 0:
			b.WriteByte(c)
		default:
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// A PathPattern is an entry of "paths". A * matches within one segment, and the segment
// ** any number of them. With a ?, the query must match too.
type PathPattern struct {
	Path
	query    string
	hasQuery bool
}

func (p PathPattern) String() string {
	if p.hasQuery {
		return p.text + "?" + p.query
	}
	return p.text
}

// ParsePathPattern reads an entry of "paths".
func ParsePathPattern(text string) (p PathPattern, err error) {
	text, p.query, p.hasQuery = strings.Cut(text, "?")
	if slices.ContainsFunc(strings.Split(text, "/"), func(part string) bool { return part == ".." || part != "**" && strings.Contains(part, "**") }) {
		return p, errors.New("a path has no .., and ** is a whole segment, as in /docs/**")
	}
	if strings.Contains(strings.ToLower(text), "%2a") {
		return p, errors.New("a * can't be escaped")
	}
	p.Path, err = ParsePath(text)
	return p, err
}

// Matches reports whether every server would find the request inside the pattern.
func (p PathPattern) Matches(path Path, query string) bool {
	if p.hasQuery && !globMatches(p.query, query) {
		return false
	}
	strict, lenient := segmentsMatch(p.strict, path.strict), segmentsMatch(p.lenient, path.lenient)
	// npm writes the package @scope/name as one segment, and means the same.
	isScoped := func(s string) bool { return strings.HasPrefix(s, "@") && strings.Count(s, "/") == 1 }
	if !strict && lenient && slices.ContainsFunc(path.strict, isScoped) {
		var split []string
		for _, segment := range path.strict {
			if isScoped(segment) {
				split = append(split, strings.Split(segment, "/")...)
			} else {
				split = append(split, segment)
			}
		}
		strict = segmentsMatch(p.strict, split)
	}
	return strict && lenient
}

// MayMatch reports whether any server could find the request inside the pattern.
func (p PathPattern) MayMatch(path Path) bool {
	loosely := func(segments []string) (loose []string) {
		for _, segment := range segments {
			if segment != "" {
				loose = append(loose, strings.TrimRight(strings.ToLower(segment), ". "))
			}
		}
		return loose
	}
	return segmentsMatch(p.strict, path.strict) || segmentsMatch(loosely(p.strict), loosely(path.strict)) ||
		segmentsMatch(loosely(p.lenient), loosely(path.lenient))
}

// segmentsMatch goes back only to the last **, so it takes no more than the product of the lengths.
func segmentsMatch(pattern, path []string) bool {
	at, next, star, resume := 0, 0, -1, 0
	for next < len(path) {
		switch {
		case at < len(pattern) && pattern[at] == "**":
			star, resume, at = at, next, at+1
		case at < len(pattern) && (path[next] != "" || pattern[at] == "") && globMatches(pattern[at], path[next]):
			at, next = at+1, next+1
		case star >= 0:
			resume++
			at, next = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[at:], func(segment string) bool { return segment != "**" })
}
