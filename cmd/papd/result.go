package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/client"
)

func resultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "result",
		Short: "List the results that tasks have stored, lower their labels, and delete them",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var out output
	var lowering client.Lowering
	listing := &cobra.Command{
		Use: "list", Short: "List your results, or as root everyone's", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			results, err := client.New("").Results(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "STORED", "TEMPLATE", "TENANT", "LABELS", "VALUE"}}
			for _, r := range results {
				rows = append(rows, []string{r.ID, r.Stored.Format(time.RFC3339), r.Template, cmp.Or(r.Tenant, "-"), list(r.Labels), string(r.Value)})
			}
			return printList(cmd, &out, results, rows)
		},
	}
	lower := &cobra.Command{
		Use: "lower ID --label LABEL --why TEXT", Short: "Take a label off a result, and log who did and why", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := client.New("").Lower(cmd.Context(), args[0], lowering)
			if err != nil {
				return err
			}
			return out.print(cmd, r, fmt.Sprintf("%s has the labels: %s\n", r.ID, list(r.Labels)))
		},
	}
	lower.Flags().StringVar(&lowering.Label, "label", "", "the `LABEL`")
	lower.Flags().StringVar(&lowering.Why, "why", "", "the reason, as `TEXT` for the log")
	cobra.CheckErr(lower.MarkFlagRequired("label"))
	cobra.CheckErr(lower.MarkFlagRequired("why"))
	remove := &cobra.Command{
		Use: "delete ID", Short: "Delete a result", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := client.New("").DeleteResult(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return out.print(cmd, r, "")
		},
	}
	for _, sub := range []*cobra.Command{listing, lower, remove} {
		out.register(sub)
		cmd.AddCommand(sub)
	}
	return cmd
}
