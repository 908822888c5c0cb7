package policy

import (
	"fmt"
	"math/big"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/rawjson"
)

// An Argument is a rule's constraints on one argument. All must hold.
type Argument struct {
	Name     string
	Optional bool
	// Set replaces whatever the task gave.
	Set rawjson.Value

	In       []rawjson.Value // nil for any
	Min, Max rawjson.Value
	// Decimals, unless it is negative, bounds the digits after the point.
	Decimals int
	Prefix   string
	Under    string
	Pattern  *regexp.Regexp
	// Each holds for every item of a list.
	Each *Argument
}

// The strings that stand for something else in "set", "in" and "equals".
const (
	ownPrincipal = `"$principal"`
	ownTenant    = `"$tenant"`
	ownRecipient = `"$recipient"`
	ownOutput    = `"$output"`
	ownText      = `"$output_text"`
)

// standIns holds their values.
type standIns struct {
	principal, tenant, recipient string
	output                       rawjson.Value
}

func (s standIns) resolve(value rawjson.Value) rawjson.Value {
	switch string(value) {
	case ownPrincipal:
		return rawjson.Quote(strings.TrimPrefix(s.principal, "user:"))
	case ownTenant:
		return rawjson.Quote(s.tenant)
	case ownRecipient:
		return rawjson.Quote(s.recipient)
	case ownOutput:
		return s.output
	case ownText:
		return rawjson.Quote(s.output)
	}
	return value
}

// A fit says whether a value meets constraints.
type fit int

const (
	fits fit = iota
	misfits
	// unclear is for a value that a server might take for one that fits: one of
	// another type, or a path that is not plain. It meets a deny rule, and no other.
	unclear
)

// check returns the fit, and unless it fits what the value must be.
func (a *Argument) check(value rawjson.Value, own standIns) (result fit, must string) {
	require := func(readable, holds bool, format string, args ...any) {
		if readable && !holds && result != misfits {
			result, must = misfits, fmt.Sprintf(format, args...)
		} else if !readable && result == fits {
			result, must = unclear, fmt.Sprintf(format, args...)
		}
	}
	if a.In != nil {
		if !slices.ContainsFunc(a.In, func(item rawjson.Value) bool { return sameValue(own.resolve(item), value) }) {
			var allowed []string
			sameType := false
			for _, item := range a.In {
				allowed, sameType = append(allowed, string(own.resolve(item))), sameType || typeOf(own.resolve(item)) == typeOf(value)
			}
			require(sameType, false, "one of %.200s", strings.Join(allowed, ", "))
		}
	}
	if n := number(value); a.Min != nil || a.Max != nil || a.Decimals >= 0 {
		require(n != nil, true, "a number")
		require(true, n == nil || a.Min == nil || n.Cmp(number(a.Min)) >= 0, "at least %s", a.Min)
		require(true, n == nil || a.Max == nil || n.Cmp(number(a.Max)) <= 0, "at most %s", a.Max)
		require(true, n == nil || a.Decimals < 0 || decimals(n) <= a.Decimals, "a number with at most %d decimals", a.Decimals)
	}
	if a.Prefix != "" || a.Under != "" || a.Pattern != nil {
		text, isText := rawjson.Text(value)
		require(isText, true, "a string")
		require(true, !isText || strings.HasPrefix(text, a.Prefix), "a string that starts with %q", a.Prefix)
		require(true, !isText || a.Pattern == nil || a.Pattern.MatchString(text), "a string that matches %s", a.Pattern)
		if a.Under != "" {
			require(isPlainPath(text) && path.IsAbs(text) == path.IsAbs(a.Under), isUnder(text, a.Under), "a path under %s, with no \"..\"", a.Under)
		}
	}
	if a.Each != nil {
		items, err := rawjson.List(value)
		require(err == nil, true, "a list")
		for _, item := range items {
			if f, each := a.Each.check(item, own); f != fits {
				require(f == misfits, false, "a list of which each item is %s", each)
				break
			}
		}
	}
	return result, must
}

// isPlainPath is false for a path whose meaning depends on who reads it.
func isPlainPath(text string) bool {
	return text != "" && text[0] != '~' && !strings.ContainsAny(text, "\x00\\") && !slices.Contains(strings.Split(text, "/"), "..")
}

func isUnder(text, dir string) bool {
	return dir == "." || strings.HasPrefix(path.Clean(text)+"/", strings.TrimSuffix(dir, "/")+"/")
}

// typeOf returns the first byte of a value's type: one of {["tn0, or ? for a
// number too long to compare.
func typeOf(value rawjson.Value) byte {
	switch first := value[0]; {
	case first == 'f':
		return 't'
	case strings.IndexByte(`{["tn`, first) >= 0:
		return first
	case number(value) == nil:
		return '?'
	}
	return '0'
}

func sameValue(a, b rawjson.Value) bool {
	if typeOf(a) != typeOf(b) {
		return false
	} else if n := number(a); n != nil {
		return n.Cmp(number(b)) == 0
	} else if text, isText := rawjson.Text(a); isText {
		return text == rawjson.Plain(b)
	}
	a, errA := rawjson.Canonical(a)
	b, errB := rawjson.Canonical(b)
	return errA == nil && errB == nil && string(a) == string(b)
}

// number returns a number's exact value, or nil if it is none or absurdly long.
func number(value rawjson.Value) *big.Rat {
	if len(value) == 0 || len(value) > 100 || value[0] != '-' && (value[0] < '0' || value[0] > '9') {
		return nil
	}
	if _, exponent, has := strings.Cut(strings.ToLower(string(value)), "e"); has {
		if n, err := strconv.Atoi(exponent); err != nil || n > 400 || n < -400 {
			return nil
		}
	}
	n, _ := new(big.Rat).SetString(string(value))
	return n
}

func decimals(n *big.Rat) int {
	digits, _ := n.FloatPrec() // exact, since n was written in decimal
	return digits
}

// isFree reports whether any value fits.
func (a *Argument) isFree() bool {
	return a.Set == nil && a.In == nil && a.Min == nil && a.Max == nil && a.Decimals < 0 &&
		a.Prefix == "" && a.Under == "" && a.Pattern == nil && a.Each == nil
}

// isClosed reports whether the task can choose only from a list or a range.
func (a *Argument) isClosed() bool {
	return a.Set != nil || a.In != nil || a.Min != nil && a.Max != nil
}

func (a *Argument) describe() (clauses []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			clauses = append(clauses, fmt.Sprintf(format, args...))
		}
	}
	add(a.isFree(), "anything")
	add(a.Set != nil, "set to %s", a.Set)
	add(a.In != nil, "in %s", rawjson.Array(a.In))
	add(a.Min != nil, "min %s", a.Min)
	add(a.Max != nil, "max %s", a.Max)
	add(a.Decimals >= 0, "%d decimals", a.Decimals)
	add(a.Prefix != "", "prefix %q", a.Prefix)
	add(a.Under != "", "under %s", a.Under)
	add(a.Pattern != nil, "pattern %s", a.Pattern)
	if a.Each != nil {
		add(true, "each (%s)", strings.Join(a.Each.describe(), ", "))
	}
	add(a.Optional && !a.isFree(), "optional")
	return clauses
}

// Annotate adds to an argument's JSON Schema what a model can use of its constraints.
func (a *Argument) Annotate(schema rawjson.Object) rawjson.Object {
	if a.In != nil && !slices.ContainsFunc(a.In, func(item rawjson.Value) bool { return strings.HasPrefix(string(item), `"$`) }) {
		schema = schema.With("enum", rawjson.Array(a.In))
	}
	if a.Min != nil {
		schema = schema.With("minimum", a.Min)
	}
	if a.Max != nil {
		schema = schema.With("maximum", a.Max)
	}
	switch {
	case schema.Get("type") != nil:
	case a.Decimals == 0:
		schema = schema.With("type", rawjson.Quote("integer"))
	case a.Decimals > 0:
		schema = schema.With("type", rawjson.Quote("number"))
	case a.Prefix != "":
		schema = schema.With("type", rawjson.Quote("string"))
	}
	return schema
}
