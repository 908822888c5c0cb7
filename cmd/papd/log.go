package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/export"
)

func logCommand() *cobra.Command {
	var p logPrinter
	var file string
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Print the activity log",
		Long: `Log prints your events, or for root everyone's. Root needs no daemon.

With --task it is a timeline. With that or --principal it ends in a summary of what was done.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p.out = bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			p.timeline = activity.Timeline{Out: p.out, Task: p.query.Task, Live: p.query.Follow}
			return errors.Join(readLog(cmd, file, p.query, p.print), p.finish())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&p.query.Task, "task", "", "only this task `ID`, with its sub-tasks")
	flags.StringVar(&p.query.Template, "template", "", "only tasks of this `TEMPLATE`, and changes to it")
	flags.StringVar(&p.query.Principal, "principal", "", "only what was done for this `PERSON`")
	flags.BoolVar(&p.query.Denied, "denied", false, "only denials")
	sinceFlag(cmd, &p.query.Since)
	flags.BoolVarP(&p.query.Follow, "follow", "f", false, "keep printing new events")
	flags.BoolVar(&p.ocsf, "ocsf", false, "print each event as one line of OCSF")
	configFlag(cmd, &file)
	p.register(cmd)
	cmd.AddCommand(logVerifyCommand(), logCheckpointCommand(), logKeyCommand(), logReindexCommand(), logSchemaCommand())
	return cmd
}

// A logPrinter prints records in the form that the flags ask for.
type logPrinter struct {
	output
	ocsf     bool
	query    client.LogQuery
	out      *bufio.Writer
	timeline activity.Timeline
	summary  activity.Summary
	corrupt  int
}

func (p *logPrinter) print(line []byte) (err error) {
	if p.json && !p.ocsf {
		return p.printLine(line)
	}
	e := new(event.Event)
	if json.Unmarshal(line, e) != nil {
		p.corrupt++
		return nil
	}
	if p.ocsf {
		if line, err = export.OCSF(e); err != nil {
			return err
		}
		return p.printLine(line)
	}
	if p.query.Task != "" || p.query.Principal != "" {
		p.summary.Add(e)
	}
	if p.query.Task != "" {
		return p.show(p.timeline.Add(e))
	}
	return p.printLine([]byte(activity.Format(e)))
}

func (p *logPrinter) printLine(line []byte) error {
	_, _ = p.out.Write(line) // the error stays
	return p.show(p.out.WriteByte('\n'))
}

// show lets a follower see at once what was printed.
func (p *logPrinter) show(printing error) error {
	if printing != nil || !p.query.Follow {
		return printing
	}
	return p.out.Flush()
}

func (p *logPrinter) finish() error {
	_ = p.timeline.Flush() // the error stays
	if summary := p.summary.String(); summary != "" {
		_, _ = p.out.WriteString("\n" + summary)
	}
	if err := p.out.Flush(); err != nil || p.corrupt == 0 {
		return err
	}
	return fmt.Errorf("skipped %d corrupt lines; papd log verify names them", p.corrupt)
}

// readLog asks the daemon, or reads the files if the instance has none running.
func readLog(cmd *cobra.Command, file string, query client.LogQuery, each func([]byte) error) error {
	dir, err := askOrFindLog(file, func(daemon *client.Client) error { return daemon.Log(cmd.Context(), query, each) })
	if dir == "" {
		return err
	}
	filter := activity.Filter{Task: query.Task, Template: query.Template, Principal: query.Principal, Denied: query.Denied, Since: query.Since}
	return activity.Read(cmd.Context(), dir, filter, query.Follow, each)
}

// askOrFindLog asks the instance's daemon. If it has none and the caller is
// root, it returns the directory of its log instead.
func askOrFindLog(file string, ask func(*client.Client) error) (dir string, err error) {
	c, configErr := config.Load(file)
	var socket string
	if file != "" {
		if configErr != nil {
			return "", configErr
		}
		socket = c.Socket
	}
	err = ask(client.New(socket))
	named := os.Getenv("PAPD_SOCKET")
	if !errors.Is(err, client.ErrUnreachable) || configErr != nil || os.Geteuid() != 0 || file == "" && named != "" && named != c.Socket {
		return "", err
	}
	return c.LogDir(), nil
}

func logSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of an event",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), event.JSONSchema)
			return err
		},
	}
}
