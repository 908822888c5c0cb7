package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/registry"
	"github.com/papd/papd/pkg/strictyaml"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Check templates and see what they allow, with no root and no daemon",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(policyCheckCommand(), policyShowCommand(), policyExplainCommand(), policyTestCommand())
	return cmd
}

// policyFlags choose a template and one of its states, as papd run's do.
type policyFlags struct {
	template, dir, config string
	allow, labels         []string
	json                  bool
}

func (f *policyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.template, "template", "", "the template, as a `NAME|FILE`")
	flags.StringVar(&f.dir, "policy-dir", "", "the `DIR` that holds NAME.yaml (default: the configuration's)")
	configFlag(cmd, &f.config)
	flags.StringArrayVar(&f.allow, "allow", nil, "add a `DEST|PRESET` (repeatable)")
	flags.StringArrayVar(&f.labels, "label", nil, "take the state after `LABEL` (repeatable)")
	flags.BoolVar(&f.json, "json", false, "print one JSON object")
}

// load returns the chosen template and state. positional holds the template's
// name if it was given as an argument.
func (f *policyFlags) load(positional []string) (*policy.Template, ratchet.State, error) {
	if len(positional) > 0 && f.template != "" {
		return nil, ratchet.State{}, errors.New("give the template as an argument or with --template, not both")
	}
	if len(positional) > 0 {
		f.template = positional[0]
	}
	path, err := f.path()
	if err != nil {
		return nil, ratchet.State{}, err
	}
	t, err := parsePolicyFile(path, f.allow)
	if err != nil {
		return nil, ratchet.State{}, err
	}
	for _, label := range f.labels {
		if !t.Ratchet.Knows(label) {
			return nil, ratchet.State{}, fmt.Errorf("--label: no state of the template names %s%s",
				strictyaml.Quote(label), strictyaml.Hint(label, t.Ratchet.Labels()))
		}
	}
	return t, t.Ratchet.State(f.labels), nil
}

// path returns the template's file, or "" if there is no template.
func (f *policyFlags) path() (string, error) {
	if f.template == "" || isTemplateFile(f.template) {
		return f.template, nil
	}
	if f.dir == "" {
		c, err := config.Load(f.config)
		if err != nil {
			return "", err
		}
		f.dir = c.PolicyDir
	}
	path := filepath.Join(f.dir, f.template+".yaml")
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	names, _ := fs.Glob(os.DirFS(f.dir), "*.yaml") // only a bad pattern fails
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".yaml")
	}
	return "", fmt.Errorf("no template %s in %s%s", strictyaml.Quote(f.template), f.dir, strictyaml.Hint(f.template, names))
}

// isTemplateFile tells a FILE from a NAME.
func isTemplateFile(template string) bool {
	return strings.Contains(template, "/") || policy.IsFileName(template)
}

// parsePolicyFile parses the template at path, or an empty one if path is "".
func parsePolicyFile(path string, allow []string) (_ *policy.Template, err error) {
	src := policy.Source{File: path, Allow: allow}
	if path != "" {
		if src.Text, err = strictyaml.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return policy.Parse(src, findInvokersRegistry)
}

// findInvokersRegistry asks the package manager of the caller or, under sudo,
// of the invoking user.
func findInvokersRegistry(preset string) (policy.Registry, error) {
	who, err := invoker()
	if err != nil {
		return policy.Registry{}, err
	}
	return registry.Find(preset, registry.User{UID: who.UID, GID: who.GID, Home: who.Home})
}

// A policyReport is what a policy command prints.
type policyReport interface{ writeText(*strings.Builder) }

func printPolicyReport(w io.Writer, report policyReport, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(report)
	}
	var text strings.Builder
	report.writeText(&text)
	_, err := io.WriteString(w, text.String())
	return err
}
