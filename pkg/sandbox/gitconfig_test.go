package sandbox

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func FuzzGitConfig(f *testing.F) {
	f.Add("\ufeff[Core] bare\r\n\thooksPath = \"a b\" c\\\n d ; comment\n[a.B \"c\\\"\"]\nk=\\t\n")
	f.Add("[remote \"origin\"]\nurl = x # y\n[broken")
	f.Fuzz(func(t *testing.T, text string) {
		settings, _ := parseGitConfig(text)
		if again, err := parseGitConfig(string(formatGitConfig(settings))); err != nil || !slices.Equal(again, settings) {
			t.Errorf("%+v came back as %+v (%v)", settings, again, err)
		}
	})
}

// Whatever papd accepts, git must read the same way, or a setting could slip past the sweep.
func TestRealProgramGitReadsConfigAlike(t *testing.T) {
	pieces := []string{
		"\n", "\n", "\r\n", "\r", " ", "[core]", "[A.b]", `[a "B\"c"]`, "[", "]", "\nKey = ", "\nkey=", "\nbare\n", "v", `"`, `"q #"`,
		"\\", "\\\n", `\n`, "#", ";", "=",
	}
	random := rand.New(rand.NewPCG(1, 2))
	path, accepted := t.TempDir()+"/config", 0
	for range 1000 {
		text := "[first]"
		for range random.IntN(10) {
			text += pieces[random.IntN(len(pieces))]
		}
		settings, err := parseGitConfig(text)
		if err != nil {
			continue
		}
		accepted++
		var want strings.Builder
		for _, s := range settings {
			want.WriteString(strings.Replace(s.key(), "*", s.subsection, 1))
			if s.hasValue {
				want.WriteString("\n" + s.value)
			}
			want.WriteByte(0)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := exec.Command("git", "config", "--file", path, "--list", "--null").Output()
		// Versions of git differ on whether space inside a value is kept as typed.
		if blank := strings.NewReplacer("\r", " "); err != nil || blank.Replace(string(got)) != blank.Replace(want.String()) {
			t.Fatalf("%q: git reads %q (%v), papd %q", text, got, err, &want)
		}
	}
	if accepted < 100 {
		t.Errorf("only %d files were valid", accepted)
	}
}
