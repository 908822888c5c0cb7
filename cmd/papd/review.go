package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/registry"
	"github.com/papd/papd/pkg/review"
	"github.com/papd/papd/pkg/strictyaml"
)

type reviewFlags struct {
	output
	dir, config, page, task string
	since                   time.Time
	diff                    bool
}

func reviewCommand() *cobra.Command {
	var f reviewFlags
	cmd := &cobra.Command{
		Use:   "review TEMPLATE",
		Short: "Compare a template with what its tasks did, and propose changes",
		Long: `Review proposes to remove what successful runs never used, to narrow wildcards and
ranges to their use, and to add what runs needed and lacked. It changes nothing.

TEMPLATE is an installed NAME or a FILE, as papd run was given it. Review reads
your runs, or for root everyone's. Root needs no daemon.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	sinceFlag(cmd, &f.since)
	flags.BoolVar(&f.diff, "diff", false, "print the proposals as a patch to the template's file")
	flags.StringVar(&f.page, "html", "", "also write the review as one page, to `FILE`")
	flags.StringVar(&f.task, "task", "", "the task `ID` whose timeline the page shows")
	flags.StringVar(&f.dir, "policy-dir", "", "the `DIR` that holds TEMPLATE.yaml (default: the configuration's)")
	configFlag(cmd, &f.config)
	f.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("diff", "json")
	return cmd
}

func sinceFlag(cmd *cobra.Command, since *time.Time) {
	cmd.Flags().Func("since", "only the last `DURATION`, such as 10m or 7d", func(text string) error {
		age := config.ParseAge(text)
		if *since = time.Now().Add(-age); age <= 0 {
			return errors.New("it is a duration back from now, such as 10m or 7d")
		}
		return nil
	})
}

func (f *reviewFlags) run(cmd *cobra.Command, template string) error {
	if f.task != "" && f.page == "" {
		return errors.New("--task chooses the timeline of --html; for the terminal, use papd log --task")
	}
	t, name, err := f.load(cmd, template)
	if err != nil {
		return err
	}
	evidence := review.New(name, t, review.Scope{Since: f.since.UTC(), OwnRuns: os.Geteuid() != 0})
	// Given no filter at all, the log checks the syntax of each line, at thrice the cost of a review.
	if err := f.read(cmd, client.LogQuery{Since: cmp.Or(f.since, time.Unix(1, 0))}, evidence.Add); err != nil {
		return err
	}
	report := evidence.Report()
	if f.page != "" {
		if err := f.writePage(cmd, report); err != nil {
			return err
		}
	}
	switch {
	case f.diff:
		return printPatch(cmd, report)
	case f.json:
		return errors.Join(printJSON(cmd.OutOrStdout(), report.Summary),
			printList(cmd, &f.output, report.Proposals, nil), printList(cmd, &f.output, report.Observations, nil))
	}
	return f.print(cmd, nil, report.Text())
}

func (f *reviewFlags) read(cmd *cobra.Command, query client.LogQuery, add func([]byte)) error {
	return readLog(cmd, f.config, query, func(line []byte) error { add(line); return nil })
}

// load returns a template, and the name that its tasks have in the log.
func (f *reviewFlags) load(cmd *cobra.Command, name string) (*policy.Template, string, error) {
	if isTemplateFile(name) {
		t, err := parsePolicyFile(name, nil)
		return t, "file:" + filepath.Base(name), err
	}
	t, err := f.loadInstalled(cmd, name)
	return t, name, err
}

// loadInstalled reads a template as the daemon does, so that their digests agree.
func (f *reviewFlags) loadInstalled(cmd *cobra.Command, name string) (*policy.Template, error) {
	path, err := f.locate(cmd, name)
	if err != nil {
		return nil, err
	} else if os.Geteuid() != 0 {
		return parsePolicyFile(path, nil)
	}
	text, err := strictyaml.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return policy.Parse(policy.Source{File: path, Text: text}, func(preset string) (policy.Registry, error) {
		return registry.Find(preset, registry.User{Home: "/root"})
	})
}

// locate asks the daemon, whose configuration the caller may not know, or else looks in the policy directory.
func (f *reviewFlags) locate(cmd *cobra.Command, name string) (string, error) {
	var installed *client.Template
	if f.dir == "" {
		logDir, err := askOrFindLog(f.config, func(daemon *client.Client) (err error) {
			installed, err = daemon.Template(cmd.Context(), name)
			return err
		})
		if err != nil {
			return "", err
		} else if logDir == "" {
			return installed.File, nil
		}
	}
	return (&policyFlags{template: name, dir: f.dir, config: f.config}).path()
}

// printPatch keeps the standard output for the patch, and says the rest beside it.
func printPatch(cmd *cobra.Command, report *review.Report) error {
	fmt.Fprint(cmd.ErrOrStderr(), report.Text())
	patch, err := report.Diff()
	if err == nil {
		_, err = cmd.OutOrStdout().Write(patch)
	}
	return err
}

func (f *reviewFlags) writePage(cmd *cobra.Command, report *review.Report) error {
	timeline := review.NewTimeline(cmp.Or(f.task, report.Task))
	if timeline.Task != "" {
		if err := f.read(cmd, client.LogQuery{Task: timeline.Task}, timeline.Add); err != nil {
			return err
		}
	}
	if f.task != "" && len(timeline.Steps) == 0 {
		return fmt.Errorf("--task: the log has no task %s that you may see", strictyaml.Quote(f.task))
	}
	page, err := report.HTML(timeline)
	if err != nil {
		return err
	}
	return writePrivate(f.page, page)
}

// writePrivate makes a new file as private as the log is, and under sudo the invoker's.
func writePrivate(path string, text []byte) error {
	who, err := invoker()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return os.WriteFile(path, text, 0o600)
	} else if err != nil {
		return err
	}
	_ = file.Chown(int(who.UID), int(who.GID)) // some filesystems have no owners
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}
