package registry

import (
	"path/filepath"
	"strings"
)

func askGo(q *inquiry) error {
	var env map[string]string
	passed := []string{"GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE"}
	args := append([]string{"env", "-json", "GOENV", "GOROOT", "GOPROXY", "GOSUMDB"}, passed...)
	// The last variable keeps go from leaving a telemetry process behind.
	if err := q.runJSON(&env, []string{"GOTOOLCHAIN=local", "GOWORK=off", "GO_TELEMETRY_CHILD=2"}, args...); err != nil {
		return err
	}
	q.files = append(q.files, env["GOENV"], filepath.Join(env["GOROOT"], "go.env"))
	for _, variable := range passed {
		q.set(variable, env[variable])
	}

	// "," and "|" fall back on different errors, so each is kept as it was.
	var proxies strings.Builder
	for rest := env["GOPROXY"]; rest != ""; {
		end := strings.IndexAny(rest+",", ",|")
		proxy, err := q.allow(goURL(rest[:end]))
		if err != nil {
			return err
		}
		next := min(end+1, len(rest))
		proxies.WriteString(proxy + rest[end:next])
		rest = rest[next:]
	}
	q.set("GOPROXY", proxies.String())

	// GOSUMDB is "NAME[+KEY] [URL]", or "off".
	var err error
	sums := strings.Fields(env["GOSUMDB"])
	if len(sums) == 1 {
		name, _, _ := strings.Cut(sums[0], "+")
		_, err = q.allow(goURL(name))
	} else if len(sums) > 1 {
		sums[1], err = q.allow(goURL(sums[1]))
	}
	q.set("GOSUMDB", strings.Join(sums, " "))
	return err
}

// goURL adds the scheme that the go command assumes, but not to a keyword.
func goURL(text string) string {
	text = strings.TrimSpace(text)
	if strings.ContainsAny(text, ".:") && !strings.Contains(text, ":/") && !filepath.IsAbs(text) {
		return "https://" + text
	}
	return text
}
