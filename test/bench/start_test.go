package bench

import (
	"os"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

// BenchmarkStart needs $SRT_DIR, where npm has installed the peer.
func BenchmarkStart(b *testing.B) {
	p := lab.Start(b, lab.Options{Templates: map[string]string{"many": trafficTemplate(manyRules)}})
	if os.Getenv("SRT_DIR") == "" {
		b.Fatal("set SRT_DIR, or run make bench")
	}
	p.Share(os.Getenv("SRT_DIR"), "/home/srt")
	p.Program("git", "init", "-q").As(lab.Alice).Must()

	root := bare(b, p)
	alice := startWorker(b, p.Program(lab.ProbePath, "worker").As(lab.Alice).With("PAPD_SOCKET="+p.Socket))
	run := func(command string) job { return job{Kind: "run", Args: strings.Fields(command)} }
	compare(b, "run true in a sandbox", 30,
		alice.rival("srt true", run("/home/srt/node_modules/.bin/srt true")),
		root.rival("papd run -- true, as root", run("papd run -- true")),
		alice.rival("papd run -- true, as a user", run("papd run -- true")),
		root.rival("as root, 100,000 rules installed", run("papd run --template many -- true")),
		root.rival("papd --version", run("papd --version")))
}
