package rules

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
)

const root = "../.."

// eachFile visits the project's files that have a suffix.
func eachFile(t *testing.T, suffix string, visit func(path, text string)) {
	t.Helper()
	seen := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, suffix) {
			if path != "." && strings.HasPrefix(path, ".") && entry.IsDir() {
				return fs.SkipDir
			}
			return err
		}
		text, err := os.ReadFile(filepath.Join(root, path))
		visit(path, string(text))
		seen++
		return err
	})
	if err != nil || seen == 0 {
		t.Fatalf("%d files end in %s: %v", seen, suffix, err)
	}
}

// A package imports only those in earlier rows.
var layers = [][]string{
	{"event", "ratchet", "rawjson", "strictyaml"},
	{"mcp", "policy"},
	{"activity", "authority", "cgroup", "island", "registry", "resolver", "sandbox", "systemd"},
	{"container", "egress", "export", "review", "state", "upstream"},
	{"client", "link", "tunnel"},
	{"bridge", "config", "harness", "launch"},
	{"control", "demo", "doctor"},
}

func layerOf(name string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

func TestImportsPointOneWayAndPackagesSayWhatIsPromised(t *testing.T) {
	comments := map[string]string{}
	eachFile(t, ".go", func(path, text string) {
		if !strings.HasPrefix(path, "pkg/") || strings.HasSuffix(path, "_test.go") {
			return
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		name := file.Name.Name
		comments[name] += strings.Join(strings.Fields(file.Doc.Text()), " ")
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/papd/papd/pkg/")
			if ours && (layerOf(imported) >= layerOf(name) || name == "client" && imported != "event") {
				t.Errorf("%s imports %s", path, imported)
			}
		}
	})
	for name, comment := range comments {
		promise := "is not promised to importers"
		if name == "client" || name == "event" {
			promise = "is promised to importers"
		}
		if layerOf(name) < 0 || !strings.HasPrefix(comment, "Package "+name+" ") || !strings.Contains(comment, promise) {
			t.Errorf("package %s needs a layer, and a comment that says it %s: %q", name, promise, comment)
		}
	}
}

// A test that can't run must fail, or a machine without root would pass.
func TestNoTestSkips(t *testing.T) {
	skip := regexp.MustCompile(`\.(Skip|Skipf|SkipNow)\(`)
	eachFile(t, ".go", func(path, text string) {
		if skip.MatchString(text) {
			t.Errorf("%s can skip a test", path)
		}
	})
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	link, notInAnchor := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`[^a-z0-9#\n -]`)
	eachFile(t, ".md", func(path, text string) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := filepath.Join(root, path)
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(target), match[1])
			}
			_, err := os.Stat(target)
			page, _ := os.ReadFile(target)
			anchors := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(string(page)), ""), " ", "-")
			if err != nil || match[2] != "" && !strings.Contains(anchors, "#-"+match[2]+"\n") {
				t.Errorf("%s: %s leads nowhere", path, match[0])
			}
		}
	})
}

func TestManualHasEveryReason(t *testing.T) {
	eachFile(t, "docs/log.md", func(path, text string) {
		for _, reason := range slices.Concat(event.Denials(), event.CallDenials()) {
			if !strings.Contains(text, "| `"+string(reason)+"` |") {
				t.Errorf("%s lacks %s", path, reason)
			}
		}
	})
}
