package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
)

func taskCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "task",
		Short: "List, show, narrow and end tasks",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(taskListCommand(), taskShowCommand(), taskRatchetCommand(), taskEndCommand(), taskAttachCommand())
	return cmd
}

func taskListCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List your live tasks, or as root everyone's",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			tasks, err := client.New("").Tasks(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "TEMPLATE", "MODE", "PRINCIPAL", "STATE", "LEFT", "FLOWS", "DENIED", "ACTOR"}}
			for _, t := range tasks {
				rows = append(rows, []string{
					t.ID, t.Template, modeName(t.Mode), t.Principal, t.State, time.Until(t.Deadline).Round(time.Second).String(),
					fmt.Sprint(t.Flows), fmt.Sprint(t.Denied), t.Actor,
				})
			}
			return printList(cmd, &out, tasks, rows)
		},
	}
	out.register(cmd)
	return cmd
}

func modeName(mode event.Mode) string { return cmp.Or(string(mode), "enforce") }

func taskShowCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a task's state and capabilities",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := client.New("").Task(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			rows := [][]string{
				{"id", t.ID},
				{"template", t.Template + " " + t.Policy},
				{"mode", modeName(t.Mode)},
				{"principal", t.Principal},
				{"actor", t.Actor},
				{"cgroup", t.Cgroup},
				{"started", t.Started.Format(time.RFC3339)},
				{"deadline", t.Deadline.Format(time.RFC3339)},
				{"state", fmt.Sprintf("%s, version %d", t.State, t.Version)},
				{"labels", list(t.Labels)},
				{"live", list(t.Live)},
				{"removed", list(t.Removed)},
				{"traffic", fmt.Sprintf("%d flows, %d bytes sent, %d received, %d denials", t.Flows, t.Bytes.Sent, t.Bytes.Received, t.Denied)},
			}
			if t.Parent != "" {
				rows = append(rows, []string{"parent", t.Parent})
			}
			if t.Ended != "" {
				rows = append(rows, []string{"ended", string(t.Ended)})
			}
			return out.print(cmd, t, table(rows))
		},
	}
	out.register(cmd)
	return cmd
}

func taskRatchetCommand() *cobra.Command {
	var out output
	var labels []string
	cmd := &cobra.Command{
		Use:   "ratchet ID --label LABEL",
		Short: "Make a task meet a label, and so lose capabilities",
		Long: `Ratchet narrows a task, its parent and its sub-tasks. It succeeds only once the
kernel enforces the new state and the revoked connections are closed. It is safe
to repeat.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			daemon := client.New("")
			for _, label := range labels {
				t, err := daemon.Ratchet(cmd.Context(), args[0], label)
				if err != nil {
					return err
				}
				text := fmt.Sprintf("%s is %s, version %d; live: %s; closed %d connection(s)\n", t.ID, t.State, t.Version, list(t.Live), t.Closed)
				if err := out.print(cmd, t, text); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&labels, "label", nil, "the `LABEL` (repeatable)")
	cobra.CheckErr(cmd.MarkFlagRequired("label"))
	out.register(cmd)
	return cmd
}

func taskEndCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "end ID",
		Short: "Kill a task and its sub-tasks",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := client.New("").End(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return out.print(cmd, report, "")
		},
	}
	out.register(cmd)
	return cmd
}

func taskAttachCommand() *cobra.Command {
	var out output
	var f dispatchFlags
	var dir string
	cmd := &cobra.Command{
		Use:   "attach --cgroup PATH --template NAME|FILE",
		Short: "Make a container's cgroup a task, and print its id",
		Long: `Attach adopts a cgroup that is still empty, or whose container is created but not
started. It is for root. The task ends when the cgroup is empty again.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request, err := f.request("container")
			if err != nil {
				return err
			}
			request.Adopt = &client.Adoption{Cgroup: dir}
			launch, err := client.New("").Dispatch(cmd.Context(), request)
			if err != nil {
				return err
			}
			return out.print(cmd, launch.Task, launch.ID+"\n")
		},
	}
	cmd.Flags().StringVar(&dir, "cgroup", "", "the cgroup's `PATH`, with or without its mount")
	cobra.CheckErr(cmd.MarkFlagRequired("cgroup"))
	f.register(cmd)
	out.register(cmd)
	return cmd
}

func list(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }

// table lines up cells, which may hold what a task chose.
func table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = activity.Inert(cell)
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a builder takes anything
	return text.String()
}
