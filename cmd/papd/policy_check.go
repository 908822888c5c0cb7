package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

func policyCheckCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Report the mistakes in templates, or in directories of them",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var failure error
			for _, path := range paths {
				for _, report := range checkPolicyPath(path) {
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
	return cmd
}

type policyCheck struct {
	File   string            `json:"file"`
	OK     bool              `json:"ok"`
	Policy string            `json:"policy,omitempty"`
	Errors strictyaml.Errors `json:"errors,omitempty"`
}

func (c policyCheck) writeText(b *strings.Builder) {
	if c.OK {
		fmt.Fprintf(b, "%s: ok\n", c.File)
	} else {
		fmt.Fprintln(b, c.Errors)
	}
}

func checkPolicyPath(path string) []policyCheck {
	if info, err := os.Stat(path); err != nil {
		return []policyCheck{failedPolicyCheck(path, err)}
	} else if !info.IsDir() {
		return []policyCheck{checkPolicyFile(path)}
	}
	entries, err := os.ReadDir(path)
	var reports []policyCheck
	for _, e := range entries {
		if policy.IsFileName(e.Name()) && !strings.HasPrefix(e.Name(), ".") {
			reports = append(reports, checkPolicyFile(filepath.Join(path, e.Name())))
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

func checkPolicyFile(path string) policyCheck {
	t, err := parsePolicyFile(path, nil)
	if err != nil {
		return failedPolicyCheck(path, err)
	}
	return policyCheck{File: path, OK: true, Policy: t.Digest}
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
