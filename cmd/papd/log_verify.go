package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/strictyaml"
)

type verifyFlags struct {
	logFiles
	key         string
	checkpoints []string
}

func logVerifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := f.command("verify", "Check that the log is what the daemon signed", f.verify)
	cmd.Long = `Verify names each record that was edited, removed, reordered or added, and then exits 1.

Whoever has the private key can sign another log. Only a checkpoint that was kept
out of their reach shows that, or that the log was cut back to an earlier state.`
	cmd.Flags().StringVar(&f.key, "key", "", "a `FILE` from papd log key, instead of this host's key")
	cmd.Flags().StringArrayVar(&f.checkpoints, "checkpoint", nil, "a `FILE` from papd log checkpoint, which the log must go on from (repeatable)")
	return cmd
}

func (f *verifyFlags) verify(cmd *cobra.Command, dir string) (err error) {
	bar := progressBar{shown: term.IsTerminal(int(os.Stderr.Fd()))}
	v := activity.Verification{Dir: dir, Progress: bar.draw, Found: func(p activity.Problem) {
		bar.erase()
		place := p.File
		if p.Line > 0 {
			place += fmt.Sprint(":", p.Line)
		}
		_ = f.print(cmd, p, strings.TrimPrefix(place+": "+p.Message+"\n", ": ")) // the exit status says it too
	}}
	if f.key == "" {
		v.Key, err = ownKey(dir)
	} else {
		v.Key, err = parseFile(f.key, activity.ParseKey)
	}
	if err != nil {
		return err
	}
	for _, file := range f.checkpoints {
		checkpoint, err := parseFile(file, func(text []byte) (activity.Checkpoint, error) { return activity.ParseCheckpoint(text, v.Key) })
		if err != nil {
			return err
		}
		v.Exported = append(v.Exported, checkpoint)
	}

	verdict, err := v.Run(cmd.Context())
	if bar.erase(); err != nil {
		return err
	} else if verdict.Problems > 0 {
		return errors.Join(f.print(cmd, verdict, ""), fmt.Errorf("the log in %s is not what was signed; problems: %d", dir, verdict.Problems))
	}
	text := fmt.Sprintf("ok: %d records, signed up to %s\n", verdict.Records, verdict.Signed.Format(time.RFC3339))
	if verdict.Pruned > 0 {
		text += fmt.Sprintf("retention has removed the %d before them\n", verdict.Pruned)
	}
	if verdict.Unsigned > 0 {
		text += fmt.Sprintf("%d after them are not yet signed, and so not checked\n", verdict.Unsigned)
	}
	for _, file := range f.checkpoints {
		text += "the log goes on from " + activity.Inert(file) + "\n"
	}
	return f.print(cmd, verdict, text)
}

func parseFile[T any](path string, parse func([]byte) (T, error)) (value T, err error) {
	text, err := strictyaml.ReadFile(path)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}

// A progressBar is one line on stderr.
type progressBar struct{ shown bool }

func (b progressBar) draw(done, total int64) {
	const width = 40
	if b.shown && total > 0 {
		filled := int(done * width / total)
		fmt.Fprintf(os.Stderr, "\r[%-*s] %3d%%  %d of %d MiB", width, strings.Repeat("=", filled), done*100/total, done>>20, total>>20)
	}
}

func (b progressBar) erase() {
	if b.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
