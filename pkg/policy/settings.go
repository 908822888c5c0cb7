package policy

import (
	"cmp"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/strictyaml"
)

// settings reads the keys that are not about destinations.
func (p *parser) settings(top map[string]strictyaml.Value) {
	t := p.t
	if text, ok := top["version"].Text(); ok && text != "1" {
		top["version"].Errorf("%s is %s, which reads version 1", strictyaml.Quote(text), unsupported)
	}
	t.Mode = readMode(top["mode"])
	if text, ok := top["ttl"].Text(); ok {
		t.TTL = parseTTL(text, top["ttl"])
	}
	t.Principals = principals(top["principals"])
	t.Tenant, _ = top["tenant"].Text()

	files := top["files"].Fields("write", "hide")
	if files["write"].Present() {
		t.Write = paths(files["write"])
	}
	t.Hide, t.Sockets = paths(files["hide"]), paths(top["sockets"])
	t.PassEnv = variables(top["env"].Fields("pass")["pass"])
	t.Listen = listenPorts(top["listen"])

	limits := top["limits"].Fields("memory", "pids")
	if text, ok := limits["memory"].Text(); ok {
		t.Limits.Memory = ParseSize(text, limits["memory"])
	}
	if text, ok := limits["pids"].Text(); ok {
		const most = 1 << 22 // the kernel's own limit
		var err error
		if t.Limits.PIDs, err = strconv.ParseInt(text, 10, 64); err != nil || t.Limits.PIDs < 1 || t.Limits.PIDs > most {
			limits["pids"].Errorf("%s is not a whole number from 1 to %d", strictyaml.Quote(text), most)
		}
	}
}

func readMode(v strictyaml.Value) event.Mode {
	switch text, ok := v.Text(); {
	case !ok, strings.EqualFold(text, "enforce"):
	case strings.EqualFold(text, "observe"):
		return event.Observe
	default:
		v.Errorf("no mode %s%s", strictyaml.Quote(text), strictyaml.Hint(text, []string{"enforce", "observe"}))
	}
	return ""
}

// squeeze drops the letter case and spaces of a quantity such as "1h 30M".
func squeeze(text string) string { return strings.ToLower(strings.ReplaceAll(text, " ", "")) }

func parseTTL(text string, at strictyaml.Value) time.Duration {
	rest, days := squeeze(text), uint64(0)
	if before, after, found := strings.Cut(rest, "d"); found {
		if n, err := strconv.ParseUint(before, 10, 16); err == nil {
			rest, days = cmp.Or(after, "0"), n
		}
	}
	ttl, err := time.ParseDuration(rest)
	whole := time.Duration(days) * 24 * time.Hour
	switch {
	case err != nil:
		at.Errorf("%s is not a duration such as 90s, 10m, 1h30m or 7d", strictyaml.Quote(text))
	case ttl < 0 || ttl == 0 && days == 0:
		at.Errorf("%s is not a duration above zero, such as 10m", strictyaml.Quote(text))
	case ttl > MaxTTL-whole:
		at.Errorf("%s is past the limit of %d days", strictyaml.Quote(text), MaxTTL/(24*time.Hour))
	}
	return whole + ttl
}

// ParseSize reads a number of bytes, such as 512M.
func ParseSize(text string, at strictyaml.Value) int64 {
	const least, most = 1 << 20, 1 << 60
	size := squeeze(text)
	number := strings.TrimRight(size, "kmgtib")
	scale := 0.0
	for i, unit := range []string{"", "k", "m", "g", "t"} {
		if rest, ok := strings.CutPrefix(size[len(number):], unit); ok && (rest == "" || rest == "b" || rest == "i" || rest == "ib") {
			scale = float64(int64(1) << (10 * i))
		}
	}
	n, err := strconv.ParseFloat(number, 64)
	if n *= scale; err == nil && n >= least && n <= most {
		return int64(n)
	}
	at.Errorf("%s is not a size of at least 1M, such as 512M or 2G", strictyaml.Quote(text))
	return 0
}

func principals(v strictyaml.Value) (list []string) {
	for text, at := range shortList(v) {
		kind, name, _ := strings.Cut(text, ":")
		kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
		if kind != "user" && kind != "group" || name == "" || strings.ContainsFunc(name, isControl) {
			at.Errorf(`%s is not "user:NAME" or "group:NAME"`, strictyaml.Quote(text))
		}
		list = append(list, kind+":"+name)
	}
	return list
}

func isControl(r rune) bool { return !strconv.IsPrint(r) }

func paths(v strictyaml.Value) []string {
	list := []string{}
	for text, at := range shortList(v) {
		if strings.ContainsFunc(text, isControl) {
			at.Errorf("%s has a control character", strictyaml.Quote(text))
		}
		// Cleaning would change the meaning of "link/.." and of "./~".
		if clean := path.Clean(text); !strings.Contains(text, "..") && (clean[0] == text[0] || clean[0] != '~' && clean[0] != '$') {
			text = clean
		}
		list = append(list, text)
	}
	return list
}

func variables(v strictyaml.Value) (list []string) {
	for text, at := range shortList(v) {
		if strings.ContainsFunc(text, func(r rune) bool { return notInLabel(lowerASCII(r)) }) {
			at.Errorf("%s is not the name of a variable; list each name alone, as in [TZ, LANG]", strictyaml.Quote(text))
		}
		list = append(list, text)
	}
	return list
}

func listenPorts(v strictyaml.Value) (list []PortRange) {
	var grants []Grant
	for text, at := range shortList(v) {
		if ports, err := parsePorts(text); err != nil {
			at.Errorf("%v", err)
		} else {
			grants = append(grants, Grant{Ports: ports, Refusal: mark})
		}
	}
	for _, g := range flatten(grants) {
		list = append(list, g.Ports)
	}
	return list
}
