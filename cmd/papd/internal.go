package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/harness"
	"github.com/papd/papd/pkg/launch"
	"github.com/papd/papd/pkg/link"
)

// harnessCommand and launchCommand are for the daemon to run.
func harnessCommand() *cobra.Command {
	return &cobra.Command{
		Use: link.Command, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			conn, err := link.FromFile(os.Stdin)
			if err != nil {
				return err
			}
			return harness.Run(conn)
		},
	}
}

func launchCommand() *cobra.Command {
	return &cobra.Command{
		Use: launch.Command, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return launch.Serve() },
	}
}
