package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/demo"
)

func demoCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "demo [reconcile]",
		Short: "Watch papd confine an agent, on a private network",
		Long: `Demo runs a nightly reconciliation with a scripted agent, on a network of its own.
The agent reads protected data, obeys an instruction planted in it, and is stopped
by the harness and by the kernel in turn. Its typed summary still gets through.

It needs root, but no configuration and no internet, and leaves nothing behind.
It fails if anything happens otherwise than it should.`,
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs), ValidArgs: []string{"reconcile"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			// Outlive "papd demo | head", to clear up. The signal can't mean
			// stop: the demo's server gets one from the connection that is cut.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return demo.Run(ctx, self, cmd.OutOrStdout(), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the task's events instead of the story")
	cmd.AddCommand(&cobra.Command{
		Use: "agent", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Agent(cmd.InOrStdin(), cmd.OutOrStdout()) },
	}, &cobra.Command{
		Use: "ledger", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Ledger(cmd.InOrStdin(), cmd.OutOrStdout()) },
	})
	return cmd
}
