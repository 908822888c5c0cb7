package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

func policyCheckCommand() *cobra.Command {
	var asJSON bool
	var file string
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Report the mistakes in templates, or in directories of them",
		Long: `Check reports mistakes, and fails if there are any. It also names the rules that can
never match, and says what a task can still send out after each label.

With --config it also checks that the templates' servers are declared there.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) (failure error) {
			var c *config.Config
			if file != "" {
				if c, failure = config.Load(file); failure != nil {
					return failure
				}
			}
			for _, path := range paths {
				for _, report := range checkPolicyPath(path, c) {
					w := cmd.OutOrStdout()
					if !report.OK {
						failure = &exitError{status: 1}
					}
					if !report.OK && !asJSON {
						w = cmd.ErrOrStderr()
					}
					if err := printPolicyReport(w, report, asJSON); err != nil {
						return err
					}
				}
			}
			return failure
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each file")
	cmd.Flags().StringVar(&file, "config", "", "the configuration `FILE` that declares the servers")
	return cmd
}

type policyCheck struct {
	File     string            `json:"file"`
	OK       bool              `json:"ok"`
	Policy   string            `json:"policy,omitempty"`
	Errors   strictyaml.Errors `json:"errors,omitempty"`
	Warnings strictyaml.Errors `json:"warnings,omitempty"`
	States   []policyOutlets   `json:"states,omitempty"`
}

// policyOutlets is what a task can still send out after a label.
type policyOutlets struct {
	State   string          `json:"state"`
	After   string          `json:"after"`
	LetsOut []policy.Outlet `json:"lets_out"`
}

func (c policyCheck) writeText(b *strings.Builder) {
	if c.OK {
		fmt.Fprintf(b, "%s: ok\n", c.File)
	} else {
		fmt.Fprintln(b, c.Errors)
	}
	for _, warning := range c.Warnings {
		fmt.Fprintf(b, "%s:%d: warning: %s\n", warning.File, warning.Line, warning.Message)
	}
	for _, s := range c.States {
		if fmt.Fprintf(b, "  after %s, the state %s lets out", s.After, s.State); len(s.LetsOut) == 0 {
			b.WriteString(" nothing")
		}
		b.WriteString("\n")
		for _, o := range s.LetsOut {
			fmt.Fprintf(b, "    %s: %s, to %s\n", o.Capability, o.Carries, o.To)
		}
	}
}

func checkPolicyPath(path string, c *config.Config) []policyCheck {
	if info, err := os.Stat(path); err != nil {
		return []policyCheck{failedPolicyCheck(path, err)}
	} else if !info.IsDir() {
		return []policyCheck{checkPolicyFile(path, c)}
	}
	entries, err := os.ReadDir(path)
	var reports []policyCheck
	for _, e := range entries {
		if policy.IsFileName(e.Name()) && !strings.HasPrefix(e.Name(), ".") {
			reports = append(reports, checkPolicyFile(filepath.Join(path, e.Name()), c))
		}
	}
	if err == nil && len(reports) == 0 {
		err = errors.New("the directory has no .yaml file")
	}
	if err != nil {
		reports = append(reports, failedPolicyCheck(path, err))
	}
	return reports
}

func checkPolicyFile(path string, c *config.Config) policyCheck {
	t, err := parsePolicyFile(path, nil)
	if err == nil && c != nil {
		err = c.Check(t)
	}
	if err != nil {
		return failedPolicyCheck(path, err)
	}
	report := policyCheck{File: path, OK: true, Policy: t.Digest, Warnings: t.DeadRules()}
	for _, label := range t.Ratchet.Labels() {
		met := []string{label}
		report.States = append(report.States, policyOutlets{t.Ratchet.State(met).Name, label, t.Outlets(met)})
	}
	return report
}

func failedPolicyCheck(path string, err error) policyCheck {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the report has the path
	}
	mistakes, ok := errors.AsType[strictyaml.Errors](err)
	if !ok {
		mistakes = strictyaml.Errors{{File: path, Message: err.Error()}}
	}
	return policyCheck{File: path, Errors: mistakes}
}
