package main

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

func configFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVar(file, "config", "", "the configuration `FILE` (default /etc/papd/papd.yaml, if there is one)")
}

// output prints a command's results, for a person or with --json for a program.
type output struct{ json bool }

func (o *output) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object a line")
}

func (o *output) print(cmd *cobra.Command, value any, text string) error {
	if o.json {
		return printJSON(cmd.OutOrStdout(), value)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

func printJSON(w io.Writer, value any) error { return json.NewEncoder(w).Encode(value) }

// dispatchFlags describe a new task.
type dispatchFlags struct {
	template      string
	allow, labels []string
	ttl           time.Duration
}

func (f *dispatchFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.template, "template", "", "the template, as an installed `NAME or a FILE`")
	flags.StringArrayVar(&f.allow, "allow", nil, "also allow a `DEST or PRESET` (repeatable)")
	flags.StringArrayVar(&f.labels, "label", nil, "start as if `LABEL` had been met (repeatable)")
	flags.Func("ttl", "end the task after this `DURATION`, if its template's is longer (default 1h)", func(text string) (err error) {
		if f.ttl, err = time.ParseDuration(text); err == nil && f.ttl <= 0 {
			err = errors.New("it must be more than zero")
		}
		return err
	})
}

// request reads what the daemon can't: the caller's own file and settings.
func (f *dispatchFlags) request(actor string) (request client.Dispatch, err error) {
	request = client.Dispatch{Allow: f.allow, Labels: f.labels, TTL: f.ttl, Actor: actor, Registries: map[string]client.Registry{}}
	if !isTemplateFile(f.template) {
		request.Template = f.template
	} else if request.Text, err = strictyaml.ReadFile(f.template); err != nil {
		return request, err
	} else {
		request.File = f.template
	}
	for _, preset := range policy.RegistryPresets(policy.Source{Text: request.Text, Allow: f.allow}) {
		found, err := findInvokersRegistry(preset)
		if err != nil {
			return request, err
		}
		request.Registries[preset] = client.Registry(found)
	}
	return request, nil
}

// printList prints each item as JSON, or else the rows as a table.
func printList[T any](cmd *cobra.Command, out *output, items []T, rows [][]string) error {
	if !out.json {
		return out.print(cmd, nil, table(rows))
	}
	for _, item := range items {
		if err := printJSON(cmd.OutOrStdout(), item); err != nil {
			return err
		}
	}
	return nil
}
