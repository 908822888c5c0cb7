package main

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestPolicyScripts runs the scripts in testdata/policy. In them, "policy
// STATUS ARG..." runs papd policy and expects that exit status.
func TestPolicyScripts(t *testing.T) {
	run := func(ts *testscript.TestScript, _ bool, args []string) {
		root := rootCommand()
		root.SetArgs(append([]string{"policy"}, args[1:]...))
		root.SetOut(ts.Stdout())
		root.SetErr(ts.Stderr())
		exit := &exitError{}
		if err := root.Execute(); err != nil && !errors.As(err, &exit) {
			exit = &exitError{status: 1, err: err}
		}
		if exit.err != nil {
			_, _ = fmt.Fprintln(ts.Stderr(), exit.err)
		}
		if strconv.Itoa(exit.status) != args[0] {
			ts.Fatalf("exit status %d, want %s", exit.status, args[0])
		}
	}
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/policy",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"policy": run},
	})
}
