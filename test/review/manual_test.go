package review

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestRealProgramWalkThroughOfTheManual(t *testing.T) {
	t.Parallel()
	p := lab.Start(t, lab.Options{})
	for _, name := range []string{"api.rates.example", "eu.docs.example", "elsewhere.example"} {
		p.DNS.Set(name, "203.0.113.1")
	}
	web := p.HTTPS(":443", nil)

	manual, err := os.ReadFile("../../docs/review.md")
	lab.Check(t, err)
	blocks := map[string][]string{}
	for _, match := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		blocks[match[1]] = append(blocks[match[1]], strings.ReplaceAll(match[2], "/etc/papd/policy", p.PolicyDir))
	}
	step := func(n int) string {
		return p.Program("sh", "-ec", strings.ReplaceAll(blocks["sh"][n], "sudo ", "")).Sudo(lab.Alice).
			With("PAPD_SOCKET="+p.Socket, "CURL_CA_BUNDLE="+p.CAFile).Must()
	}

	step(0)
	shown := "^" + strings.ReplaceAll(regexp.QuoteMeta(blocks["text"][0]), "…", ".+") + "$"
	if report := step(1); !regexp.MustCompile(shown).MatchString(report) {
		t.Errorf("the manual's report is not\n%s", report)
	}
	live := p.Probe("--template", "fetch")
	step(2)
	lab.Equal(t, "the patch", p.ReadFile("fetch.patch"), blocks["diff"][0])

	before := len(web.Requests())
	lab.Contains(t, step(3), "hello from api.rates.example\nrefused\n")
	lab.Equal(t, "what arrived", strings.Join(web.Requests()[before:], " "), "api.rates.example/")
	lab.Equal(t, "a hello to elsewhere", slices.Contains(web.Names(), "elsewhere.example"), false)

	_, err = live.Get("https://elsewhere.example/live")
	lab.Check(t, err)
	lab.Equal(t, "what the live task sent", web.Requests()[before+1], "elsewhere.example/live")

	installs := slices.DeleteFunc(p.Events("--template", "fetch"), func(e event.Event) bool { return e.Operation != event.Install })
	if len(installs) != 2 || installs[0].Policy != p.Task(live.ID).Policy || installs[1].Policy == installs[0].Policy {
		t.Errorf("the changes were logged as %+v", installs)
	}
}
