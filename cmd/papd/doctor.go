package main

import (
	"context"
	"io"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/doctor"
)

func doctorCommand() *cobra.Command {
	var out output
	var witness bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try the kernel's features, and say what follows from missing ones",
		Long: `Doctor tries each kernel feature that papd uses. With sudo it also enforces on a
scratch cgroup, in a network namespace with no way out, and removes both.

The exit status is 1 only if papd can't enforce on this host.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if witness {
				return doctor.Witness()
			}
			return examine(cmd, out)
		},
	}
	out.register(cmd)
	cmd.Flags().BoolVar(&witness, "witness", false, "be the process in the scratch cgroup")
	cmd.Flags().Lookup("witness").Hidden = true
	return cmd
}

func examine(cmd *cobra.Command, out output) error {
	// Dying of a signal would leave the scratch cgroup behind.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	findings := doctor.Examine(ctx)
	if ctx.Err() != nil {
		return &exitError{128 + int(syscall.SIGINT), context.Cause(ctx)}
	}

	if out.json {
		for _, finding := range findings {
			if err := printJSON(cmd.OutOrStdout(), finding); err != nil {
				return err
			}
		}
	} else if _, err := io.WriteString(cmd.OutOrStdout(), doctor.Format(findings)); err != nil {
		return err
	}
	if slices.ContainsFunc(findings, doctor.Finding.Fatal) {
		return &exitError{status: 1}
	}
	return nil
}
