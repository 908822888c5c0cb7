package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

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
			borrowStderr()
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

// borrowStderr takes the runtime's standard error if ours goes nowhere, as under
// crun, which would say only that a hook failed.
func borrowStderr() {
	ours, err := os.Stderr.Stat()
	null, nullErr := os.Stat(os.DevNull)
	if err != nil || nullErr != nil || !os.SameFile(ours, null) {
		return
	}
	path := fmt.Sprintf("/proc/%d/fd/2", os.Getppid())
	if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(fd, unix.Stderr, 0) // the refusal stands without its message
		_ = unix.Close(fd)
	}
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
	if err := container.VetSpec(&spec, state.Bundle); err != nil {
		return nil, err
	}
	// Paths without the mount, which the daemon may see elsewhere.
	var mount cgroup.Dir
	dir, err := mount.Of(state.Pid)
	if err != nil {
		return nil, err
	}
	// Otherwise the runtime's other children would become part of the task.
	if own, _ := mount.Of(os.Getpid()); dir == "/" || dir.Holds(own) {
		return nil, fmt.Errorf("the container has no v2 cgroup of its own: it is in %s, with its runtime", dir)
	}
	return &client.Adoption{Cgroup: string(dir), PID: state.Pid}, nil
}
