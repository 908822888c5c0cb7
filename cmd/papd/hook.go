package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/container"
)

// templateAnnotation lets one hook serve containers with different templates.
const templateAnnotation = "papd.template"

func hookCommand() *cobra.Command {
	var f dispatchFlags
	cmd := &cobra.Command{
		Use:   "hook [--template NAME|FILE]",
		Short: "Attach a container, as its OCI createRuntime hook",
		Long: `Hook reads a container's state from its runtime and makes it a task before its
program starts. If the container could bypass the filter, or anything else
fails, the runtime doesn't start it.

Without --template, the annotation ` + templateAnnotation + ` names an installed template.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var state specs.State
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&state); err != nil {
				return fmt.Errorf("read the container's state from stdin: %w", err)
			}
			request, err := f.request("container " + state.ID)
			if err != nil {
				return err
			}
			if request.File == "" {
				request.Template = cmp.Or(request.Template, state.Annotations[templateAnnotation])
			}
			if request.Adopt, err = vetContainer(&state); err != nil {
				return err
			}
			_, err = client.New("").Dispatch(cmd.Context(), request)
			return err
		},
	}
	f.register(cmd)
	return cmd
}

func vetContainer(state *specs.State) (*client.Adoption, error) {
	text, err := os.ReadFile(filepath.Join(state.Bundle, "config.json"))
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(text, &spec); err != nil {
		return nil, fmt.Errorf("%s/config.json: %w", state.Bundle, err)
	}
	if err := container.VetSpec(&spec); err != nil {
		return nil, err
	}
	mount, err := cgroup.Root()
	if err != nil {
		return nil, err
	}
	dir, err := mount.Of(state.Pid)
	if err != nil {
		return nil, err
	}
	// Otherwise the runtime's other children would become part of the task.
	if own, _ := mount.Of(os.Getpid()); dir.Holds(own) {
		return nil, fmt.Errorf("the container has no v2 cgroup of its own: it is in %s, with its runtime", dir)
	}
	return &client.Adoption{Cgroup: string(dir), PID: state.Pid}, nil
}
