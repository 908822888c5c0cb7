package review

import (
	"fmt"
	"image/png"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/html"

	"github.com/papd/papd/test/lab"
)

// hostile would mark the page, and call a server of the lab, if it were ever markup.
const hostile = `</code><script>document.write('<hr>')</script><img src="http://127.0.0.1:8000/">`

// browse opens a page in Chromium, and returns the elements and the text that it ends up with.
func browse(t *testing.T, p *lab.Papd, page string, flags ...string) (elements []string, text string) {
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--dump-dom", "file://"+p.Work+"/"+page)
	document, err := html.Parse(strings.NewReader(p.Program("chromium", flags...).As(lab.Alice).Must()))
	lab.Check(t, err)
	for node := range document.Descendants() {
		switch node.Type {
		case html.ElementNode:
			elements = append(elements, node.Data)
		case html.TextNode:
			text += node.Data
		}
	}
	return elements, text
}

func background(t *testing.T, p *lab.Papd, screenshot string) string {
	picture, err := png.Decode(strings.NewReader(p.ReadFile(screenshot)))
	lab.Check(t, err)
	r, g, b, _ := picture.At(1, 1).RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}

func TestRealProgramPageInChromium(t *testing.T) {
	p := worked(t)
	beacon := p.Serve(p.Host, "127.0.0.1:8000", func(net.Conn) {})
	for range 2 {
		p.Command("run", "--template", "job", "--", "papd", "tool", "call", hostile+"\x1b[2J\u202e").As(lab.Alice).Run()
	}
	p.Command("review", "job", "--config", p.Config, "--html", "page.html").Sudo(lab.Alice).Must()
	file, err := os.Stat(p.Path("page.html"))
	lab.Check(t, err)
	lab.Equal(t, "the page's mode and owner", fmt.Sprint(file.Mode(), file.Sys().(*syscall.Stat_t).Uid), fmt.Sprint("-rw------- ", lab.Alice.UID))

	elements, text := browse(t, p, "page.html", "--screenshot=light.png")
	lab.Contains(t, text, "widen cdn.test", "tool:"+hostile+`\x1b[2J\u202e`, "3 of 3", "not kept", "Timeline of task", `+      - "cdn.test"`)
	lab.Lacks(t, text, "\x1b", "\u202e")
	lab.Lacks(t, strings.Join(elements, " ")+" ", " script ", " img ", " hr ", " link ")
	// These are the style sheet's, which the browser takes only by its hash.
	lab.Equal(t, "the light background", background(t, p, "light.png"), "#f6f7f9")

	task := p.Events("--template", "job", "--denied")[0].Task
	p.Command("review", "job", "--config", p.Config, "--html", "page.html", "--task", task).As(lab.Alice).Must()
	// Were the text to escape, the page's own policy would still stop it.
	escaped := strings.Replace(p.ReadFile("page.html"), "<main>", "<main>"+hostile, 1)
	p.WriteFile(lab.Alice, "escaped.html", escaped)
	elements, text = browse(t, p, "escaped.html", "--screenshot=dark.png", "--blink-settings=preferredColorScheme=0")
	lab.Contains(t, text, "Timeline of task "+task, "restricted version 2", "tls://helper.test:443 sub-task", "tool:read_ledger", "status 0")
	lab.Equal(t, "the dark background", background(t, p, "dark.png"), "#11151b")
	lab.Equal(t, "a script ran", slices.Contains(elements, "hr"), false)
	lab.Equal(t, "calls to the server", len(beacon.Conns()), 0)

	p.WriteFile(lab.Alice, "unguarded.html", regexp.MustCompile(`<meta http-equiv.*`).ReplaceAllString(escaped, ""))
	elements, _ = browse(t, p, "unguarded.html")
	lab.Equal(t, "with no policy, a script ran", slices.Contains(elements, "hr"), true)
	beacon.Wait("a call", func(lab.Conn) bool { return true })
}
