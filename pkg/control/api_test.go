package control

import (
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
)

// The manual's table is the expectation, so a route can't be added or opened up unsaid.
func TestEveryRouteAdmitsWhomTheManualSays(t *testing.T) {
	manual, err := os.ReadFile("../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	admitted := map[string]string{"root": "root", "users": "root user", "tasks too": "root user root's-task user's-task"}
	want := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([A-Z]+ /\\S+)` \\| ([a-z ]+) \\|").FindAllStringSubmatch(string(manual), -1) {
		want[row[1]] = admitted[row[2]]
	}

	got := map[string]string{}
	for _, route := range routes {
		var names []string
		for _, c := range []struct {
			name string
			who  caller
		}{
			{"root", caller{}},
			{"user", caller{uid: 1000}},
			{"root's-task", caller{task: &task{}}},
			{"user's-task", caller{uid: 1000, task: &task{}}},
		} {
			if route.audience.admit(&c.who) == nil {
				names = append(names, c.name)
			}
		}
		got[route.pattern] = strings.Join(names, " ")
	}
	if !maps.Equal(got, want) {
		t.Errorf("the routes admit\n%q\nand the manual says\n%q", got, want)
	}
}
