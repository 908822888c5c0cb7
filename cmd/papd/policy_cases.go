package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

func policyTestCommand() *cobra.Command {
	var flags policyFlags
	cmd := &cobra.Command{
		Use:   "test [NAME|FILE] CASES",
		Short: "Check a template against a table of calls and connections",
		Long: `Test decides each case of a YAML file as explain would. The exit status is 0 if all
come out as expected, 1 if one does not, and 2 on an error.

  template: reconcile.yaml   # unless it is given as an argument
  cases:
    - {call: refund, args: {amount: 100}, expect: allow}
    - {call: refund, args: {amount: 9000}, expect: arguments}
    - {reach: support.processor.example, labels: protected, expect: deny}`,
		RunE: func(cmd *cobra.Command, args []string) error {
			reports, err := flags.runCases(args)
			var failure error
			for _, report := range reports {
				if err = errors.Join(err, printPolicyReport(cmd.OutOrStdout(), report, flags.json)); !report.OK {
					failure = &exitError{status: 1}
				}
			}
			if err != nil {
				return &exitError{status: 2, err: err}
			}
			return failure
		},
	}
	flags.register(cmd)
	return cmd
}

type policyCase struct {
	Name   string            `json:"name"`
	File   string            `json:"file"`
	Line   int               `json:"line"`
	OK     bool              `json:"ok"`
	Expect string            `json:"expect"`
	Got    policyExplanation `json:"got"`
}

func (c policyCase) writeText(b *strings.Builder) {
	if c.OK {
		fmt.Fprintf(b, "ok    %s\n", c.Name)
		return
	}
	fmt.Fprintf(b, "FAIL  %s\n  %s:%d: expected %s, got ", c.Name, c.File, c.Line, c.Expect)
	c.Got.writeText(b)
}

func (f *policyFlags) runCases(args []string) ([]policyCase, error) {
	if len(args) < 1 || len(args) > 2 {
		return nil, errors.New("give a file of cases, as in: papd policy test reconcile.yaml cases.yaml")
	}
	file := args[len(args)-1]
	text, err := strictyaml.ReadFile(file)
	if err != nil {
		return nil, err
	}
	document := strictyaml.Read(file, text)
	top := document.Root().Fields("template", "cases")
	if named, ok := top["template"].Text(); ok && len(args) == 1 && f.template == "" {
		if f.template = named; isTemplateFile(named) && !filepath.IsAbs(named) {
			f.template = filepath.Join(filepath.Dir(file), named)
		}
	}
	if err := document.Err(); err != nil {
		return nil, err
	} else if f.template == "" && len(args) == 1 || len(top["cases"].Items()) == 0 {
		return nil, fmt.Errorf("%s: it needs a list under \"cases\", and a template, under \"template\" or as an argument", file)
	}
	t, _, err := f.load(args[:len(args)-1])
	if err != nil {
		return nil, err
	}
	var reports []policyCase
	for _, item := range top["cases"].Items() {
		report := runCase(t, f.labels, item)
		report.File = file
		reports = append(reports, report)
	}
	if err := document.Err(); err != nil {
		return nil, err
	}
	return reports, nil
}

func runCase(t *policy.Template, labels []string, item strictyaml.Value) policyCase {
	f := item.Fields("name", "call", "reach", "args", "labels", "principal", "at", "calls", "expect")
	text := func(key string) string {
		value, _ := f[key].Text()
		return value
	}
	c := policyCase{Name: cmp.Or(text("name"), text("call"), text("reach")), Line: item.Line(), Expect: strings.ToLower(text("expect"))}
	if f["call"].Present() == f["reach"].Present() || c.Expect == "" {
		item.Errorf("a case has \"call\" or \"reach\", and \"expect\"")
		return c
	}
	verdicts := []string{string(event.Allow), string(event.Deny)}
	for _, reason := range slices.Concat(event.Denials(), event.CallDenials()) {
		verdicts = append(verdicts, string(reason))
	}
	if !slices.Contains(verdicts, c.Expect) {
		f["expect"].Errorf("%s is not allow, deny or a reason for denial", strictyaml.Quote(c.Expect))
	}
	labels = slices.Clip(labels)
	for label, at := range f["labels"].Texts {
		if labels = append(labels, label); !t.Ratchet.Knows(label) {
			at.Errorf("no state names the label %s%s", strictyaml.Quote(label), strictyaml.Hint(label, t.Ratchet.Labels()))
		}
	}

	facts := callFacts{args: string(f["args"].JSON()), principal: text("principal"), at: text("at")}
	var err error
	if facts.calls, err = strconv.Atoi(cmp.Or(text("calls"), "0")); err != nil {
		err = errors.New("calls: expected how many there have been, as a number")
	} else if call, _ := callOf(t, text("call")); f["call"].Present() {
		c.Got, err = facts.explain(t, t.Ratchet.State(labels), call)
	} else {
		c.Got, err = new(policyExplainFlags).explainConnection(t, t.Ratchet.State(labels), text("reach"), false)
	}
	if err != nil {
		item.Errorf("%v", err)
	}
	c.OK = c.Expect == string(c.Got.Decision) || c.Expect == string(c.Got.Reason)
	return c
}
