// Command papd runs a program as a short-lived task that can reach only what
// its template names.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/sandbox"
)

// version is set when a package is built.
var version = "devel"

// An exitError sets the exit status. Its err, if any, is printed.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func main() {
	if sandbox.IsInit() {
		sandbox.Init(func(ticket string) (func() error, error) {
			return client.New("").Enter(context.Background(), ticket)
		})
	}
	err := rootCommand().Execute()
	if err == nil {
		return
	}
	exit := &exitError{status: 1, err: err}
	if errors.As(err, &exit); exit.err != nil {
		notify(exit.err.Error())
	}
	os.Exit(exit.status)
}

// notify tells the user something, which may quote what a task chose.
func notify(message string) {
	for line := range strings.SplitSeq(message, "\n") {
		fmt.Fprintln(os.Stderr, "papd:", activity.Inert(line))
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "papd",
		Short:         "Run an agent as a task that reaches only what its template names",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		runCommand(), taskCommand(), toolCommand(), mcpCommand(), resultCommand(), logCommand(), reviewCommand(), policyCommand(),
		harnessCommand(), launchCommand(),
		serveCommand(), reloadCommand(), unloadCommand(), hookCommand(), doctorCommand(), demoCommand(),
	)
	return root
}
