package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/export"
)

func logCommand() *cobra.Command {
	var out output
	var query client.LogQuery
	var since time.Duration
	var file string
	var ocsf bool
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Print the activity log",
		Long:  "Log prints your events, or for root everyone's. Root needs no daemon.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since < 0 {
				return errors.New("--since is a duration back from now, such as 10m")
			} else if since > 0 {
				query.Since = time.Now().Add(-since)
			}
			lines := bufio.NewWriter(cmd.OutOrStdout())
			err := readLog(cmd, file, query, func(line []byte) error {
				if ocsf || !out.json {
					var e event.Event
					err := json.Unmarshal(line, &e)
					if err == nil && ocsf {
						line, err = export.OCSF(&e)
					} else if err == nil {
						line = []byte(activity.Format(&e))
					}
					if err != nil {
						return err
					}
				}
				_, _ = lines.Write(line) // the error stays
				if err := lines.WriteByte('\n'); err != nil || !query.Follow {
					return err
				}
				return lines.Flush()
			})
			return errors.Join(err, lines.Flush())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Task, "task", "", "only this task `ID`, with its sub-tasks")
	flags.StringVar(&query.Template, "template", "", "only tasks of this `TEMPLATE`")
	flags.StringVar(&query.Principal, "principal", "", "only tasks of this `PERSON`")
	flags.BoolVar(&query.Denied, "denied", false, "only denials")
	flags.DurationVar(&since, "since", 0, "only the last `DURATION`, such as 10m")
	flags.BoolVarP(&query.Follow, "follow", "f", false, "keep printing new events")
	flags.BoolVar(&ocsf, "ocsf", false, "print each event as one line of OCSF")
	configFlag(cmd, &file)
	out.register(cmd)
	return cmd
}

// readLog asks the daemon, or reads the files if the instance has none running.
func readLog(cmd *cobra.Command, file string, query client.LogQuery, each func([]byte) error) error {
	c, configErr := config.Load(file)
	var socket string
	if file != "" {
		if configErr != nil {
			return configErr
		}
		socket = c.Socket
	}
	err := client.New(socket).Log(cmd.Context(), query, each)
	named := os.Getenv("PAPD_SOCKET")
	if !errors.Is(err, client.ErrUnreachable) || configErr != nil || os.Geteuid() != 0 || file == "" && named != "" && named != c.Socket {
		return err
	}
	filter := activity.Filter{Task: query.Task, Template: query.Template, Principal: query.Principal, Denied: query.Denied, Since: query.Since}
	return activity.Read(cmd.Context(), c.LogDir(), filter, query.Follow, each)
}
