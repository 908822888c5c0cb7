package policy

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/idna"

	"github.com/papd/papd/pkg/strictyaml"
)

const (
	maxName  = 253
	maxLabel = 63
)

// A pattern is a host name, which may have a wildcard in its first label.
type pattern struct {
	kind patternKind
	// A oneLabel pattern's first label is head, anything, then tail.
	head, tail string
	// domain is the whole of an exact name, and else what follows the first label.
	domain string
}

type patternKind uint8

const (
	exact    patternKind = iota
	oneLabel             // *.example.com, *-api.example.com
	anyDepth             // **.example.com
)

// patternOf splits a name that parseName returned.
func patternOf(name string) pattern {
	first, domain, _ := strings.Cut(name, ".")
	if first == "**" {
		return pattern{kind: anyDepth, domain: domain}
	}
	if head, tail, wild := strings.Cut(first, "*"); wild {
		return pattern{oneLabel, head, tail, domain}
	}
	return pattern{kind: exact, domain: name}
}

// wellFormed reports whether name is made of labels that a rule could spell.
// What a task asks for may hold anything, and only such a name ever matches.
func wellFormed(name string) bool {
	if len(name) > maxName {
		return false
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel || strings.ContainsFunc(label, notInLabel) {
			return false
		}
	}
	return true
}

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

func notASCII(r rune) bool { return r > '~' }

// parseName returns a name or pattern in lower-case ASCII with no trailing dot.
func parseName(text string) (string, error) {
	name := strings.ToLower(text)
	if strings.ContainsFunc(text, notASCII) {
		var err error
		profile := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
		stars := 0 // a wildcard label is set aside, as the rule for right-to-left names refuses it
		if first, _, found := strings.Cut(text, "."); found && strings.Trim(first, "*") == "" {
			stars = len(first) + 1
		}
		if name, err = profile.ToASCII(text[stars:]); err != nil {
			return "", errors.New("not a valid international name")
		}
		name = text[:stars] + name
	}
	name = strings.TrimSuffix(name, ".")
	if err := checkWildcard(name); err != nil {
		return "", err
	}
	last := name[strings.LastIndexByte(name, '.')+1:]
	switch {
	case name == "":
		return "", errors.New("the host is missing")
	case name[0] == '.':
		return "", fmt.Errorf("a name can't start with a dot; write %s for every name below it", strictyaml.Quote("**"+name))
	case !wellFormed(strings.ReplaceAll(name, "*", "x")):
		return "", fmt.Errorf("not a host name, which is labels of up to %d letters, digits, - and _ joined by dots, %d characters at most", maxLabel, maxName)
	case strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x"):
		return "", errors.New("neither a name nor an address; write an address as 198.51.100.7 and a range as 198.51.100.0/24")
	}
	return name, nil
}

func checkWildcard(name string) error {
	if !strings.Contains(name, "*") {
		return nil
	}
	first, domain, _ := strings.Cut(name, ".")
	switch {
	case domain == "":
		return errors.New(`a wildcard needs a domain after it, as in "**.example.com"`)
	case strings.Contains(domain, "*"):
		return errors.New(`a wildcard can only be in the first label, as in "*.example.com"; write a range of addresses as 198.51.100.0/24`)
	case first != "**" && strings.Count(first, "*") > 1:
		return errors.New(`the first label can be ** or hold one *, as in "**.example.com" and "*-api.example.com"`)
	case first != "*" && first != "**" && strings.HasPrefix(first, "xn--"):
		return errors.New("a wildcard can't be part of an international label")
	case first != "**" && len(first) > 1 && first[0] == '*' && first[1] != '-' && !strings.Contains(domain, "."):
		return fmt.Errorf("this also matches other people's domains that end the same way; did you mean %s?", strictyaml.Quote("*."+name[1:]))
	}
	return nil
}
