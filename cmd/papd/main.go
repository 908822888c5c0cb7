// Command papd runs a program as a short-lived task that can reach only what
// its template names.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// An exitError sets the exit status. Its err, if any, is printed.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func main() {
	err := rootCommand().Execute()
	exit := &exitError{status: 1, err: err}
	if err == nil {
		return
	}
	if errors.As(err, &exit); exit.err != nil {
		fmt.Fprintln(os.Stderr, "papd:", exit.err)
	}
	os.Exit(exit.status)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "papd",
		Short:         "Run an agent as a task that reaches only what its template names",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(policyCommand(), demoCommand())
	return root
}
