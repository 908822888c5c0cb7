package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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
	cmd.AddCommand(policyCheckCommand(), policyShowCommand(), policyExplainCommand())
	return cmd
}

// policyFlags choose a template and one of its states, as papd run's do.
type policyFlags struct {
	template, dir string
	allow, labels []string
	json          bool
}

func (f *policyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.template, "template", "", "the template, as a `NAME|FILE`")
	flags.StringVar(&f.dir, "policy-dir", "/etc/papd/policy", "the `DIR` that holds NAME.yaml")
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
	if f.template == "" || strings.Contains(f.template, "/") || hasYAMLExtension(f.template) {
		return f.template, nil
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

func hasYAMLExtension(name string) bool {
	return strings.HasSuffix(name, ".yaml") || strings.HasSuffix(name, ".yml")
}

// parsePolicyFile parses the template at path, or an empty one if path is "".
func parsePolicyFile(path string, allow []string) (*policy.Template, error) {
	src := policy.Source{File: path, Allow: allow}
	if path != "" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		// One byte more is enough for Parse to refuse it.
		if src.Text, err = io.ReadAll(io.LimitReader(file, policy.MaxSize+1)); err != nil {
			return nil, err
		}
	}
	return policy.Parse(src, findInvokersRegistry)
}

// findInvokersRegistry asks the package manager of the caller or, under sudo,
// of the invoking user.
func findInvokersRegistry(preset string) (policy.Registry, error) {
	who := registry.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Home: os.Getenv("HOME")}
	if id := os.Getenv("SUDO_UID"); id != "" && who.UID == 0 {
		invoker, err := user.LookupId(id)
		if err != nil {
			return policy.Registry{}, fmt.Errorf("SUDO_UID: %w", err)
		}
		uid, errUID := strconv.ParseUint(invoker.Uid, 10, 32)
		gid, errGID := strconv.ParseUint(invoker.Gid, 10, 32)
		if err := errors.Join(errUID, errGID); err != nil {
			return policy.Registry{}, fmt.Errorf("SUDO_UID: %w", err)
		}
		who = registry.User{UID: uint32(uid), GID: uint32(gid), Home: invoker.HomeDir}
	}
	return registry.Find(preset, who)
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
