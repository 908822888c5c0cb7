package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/sandbox"
)

// The exit statuses of papd run that are not its command's.
const (
	statusDeadline = 124
	statusFailure  = 125
)

// reportWait bounds the wait for a daemon that has stopped answering.
const reportWait = 10 * time.Second

type runFlags struct {
	dispatchFlags
	env, inputs []string
	user        string
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT]...",
		Short: "Run a command as a task",
		Long: `Run starts a command in a sandbox, where it reaches only what the template and
--allow name, and afterwards says what was denied.

The exit status is the command's, 124 if the deadline ended it, or 125 if papd
itself failed. Inside a task, run starts a sub-task, which can only be narrower.`,
		Example: "  sudo papd run --allow example.com -- curl https://example.com",
		RunE: func(cmd *cobra.Command, command []string) error {
			status, err := f.run(cmd.Context(), command)
			if err != nil {
				status = statusFailure
			}
			return &exitError{status, err}
		},
	}
	f.register(cmd)
	cmd.Flags().StringArrayVar(&f.env, "env", nil, "pass a variable on, as `NAME` or NAME=VALUE (repeatable)")
	cmd.Flags().StringArrayVar(&f.inputs, "input", nil, "start with the labels of a `FILE or result:ID` that the task works on (repeatable)")
	cmd.Flags().StringVar(&f.user, "user", "", "run as `USER` (root only; default: the caller, sudo's invoker, or nobody)")
	cmd.Flags().SetInterspersed(false)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return &exitError{statusFailure, err} })
	return cmd
}

func (f *runFlags) run(ctx context.Context, command []string) (status int, err error) {
	if len(command) == 0 {
		return 0, errors.New("name a command: papd run --allow example.com -- curl https://example.com")
	}
	nested := os.Getenv("PAPD_TASK") != ""
	person, err := invoker()
	if err != nil {
		return 0, err
	}
	account, err := taskUser(f.user, person, nested)
	if err != nil {
		return 0, err
	}
	request, err := f.request(command[0])
	if err != nil {
		return 0, err
	}
	if request.Inputs, err = realInputs(f.inputs); err != nil {
		return 0, err
	}
	request.Stdin = stdinOrigin()
	if int(person.UID) != os.Getuid() {
		request.Principal = &person.UID
	}

	daemon := &daemonLink{Client: client.New("")}
	launch, err := daemon.dispatch(ctx, request)
	if err != nil {
		return 0, err
	}
	if launch.Mode == event.Observe {
		notify("OBSERVE MODE: this task can reach any public destination; what its template doesn't list is only recorded")
	}
	box := launch.Sandbox
	result, err := sandbox.Run(sandbox.Spec{
		Command: command, User: account, Task: launch.ID, Cgroup: launch.Cgroup, Ticket: launch.Ticket,
		Nested: nested, Deadline: launch.Deadline, Write: box.Write, Hide: box.Hide, Sockets: box.Sockets,
		PassEnv: slices.Concat(box.PassEnv, f.env), SetEnv: box.SetEnv, Secret: box.Secret, Harness: box.Harness, CA: launch.CA, Notify: notify,
	})
	if err != nil {
		result.Status = statusFailure
	}

	ctx, cancel := context.WithTimeout(ctx, reportWait)
	defer cancel()
	report, reportErr := daemon.Exited(ctx, launch.ID, result.Status)
	if reportErr != nil {
		notify(fmt.Sprintf("no report for task %s: %v", launch.ID, reportErr))
		report = &client.Report{}
	}
	f.printDenials(report)
	if report.Last {
		daemon.waitForExit()
	}
	// The daemon's clock may be the first to get there.
	if result.TimedOut || report.Ended == event.Deadline && result.Status > 128 {
		notify("the task reached its deadline")
		return statusDeadline, err
	}
	return result.Status, err
}
