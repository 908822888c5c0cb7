package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/rawjson"
)

func toolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tool",
		Short: "List and call tools, from inside a task",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(toolListCommand(), toolCallCommand())
	return cmd
}

// outsideTask explains the usual reason for there being no harness.
func outsideTask(err error) error {
	if errors.Is(err, client.ErrUnreachable) && os.Getenv("PAPD_TASK") == "" {
		return errors.New("this works inside a task, as in: papd run --template NAME -- papd tool list")
	}
	return err
}

func toolListCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tools that the task may call now",
		Long:  "List prints the tools that the task may call now. It fails if one that the template grants is missing.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			catalog, err := client.NewHarness().Tools(cmd.Context())
			if err != nil {
				return outsideTask(err)
			}
			rows := [][]string{{"NAME", "OPERATION", "ARGUMENTS", "DESCRIPTION"}}
			for _, tool := range catalog.Tools {
				schema, _ := rawjson.Parse(tool.InputSchema)
				var names []string
				for _, property := range schema.Object("properties") {
					names = append(names, property.Name)
				}
				summary, _, _ := strings.Cut(tool.Description, "\n")
				rows = append(rows, []string{tool.Name, string(tool.Operation), list(names), summary})
			}
			if err := printList(cmd, &out, catalog.Tools, rows); err != nil || catalog.Problems == nil {
				return err
			}
			return errors.New(strings.Join(catalog.Problems, "\n"))
		},
	}
	out.register(cmd)
	return cmd
}

func toolCallCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "call NAME [JSON|-]",
		Short: "Call a tool, and print its result",
		Long: `Call sends a JSON object of arguments, or with - reads it from standard input. It
prints the result's text, or with --json the whole result or refusal.

A labelled result comes only once the task has been narrowed. The exit status is
0 only if the call was allowed and succeeded.`,
		Example: `  papd tool call read_ledger '{"ledger": "payables"}'`,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var arguments json.RawMessage
			if len(args) == 2 && args[1] != "-" {
				arguments = json.RawMessage(args[1])
			} else if len(args) == 2 {
				// One byte past the harness's limit, which it then states.
				if arguments, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), client.MaxArguments+1)); err != nil {
					return err
				}
			}
			result, err := client.NewHarness().Call(cmd.Context(), args[0], arguments)
			if refusal, ok := errors.AsType[*client.Refusal](err); ok {
				return errors.Join(refusal, out.print(cmd, refusal, ""))
			} else if err != nil {
				return outsideTask(err)
			}
			if err := printResult(cmd.OutOrStdout(), result, out.json); err != nil || !result.IsError {
				return err
			}
			return errors.New("the tool reports an error")
		},
	}
	out.register(cmd)
	return cmd
}

// printResult prints a result's texts, or all of it if it has more than text.
func printResult(w io.Writer, result *client.ToolResult, whole bool) error {
	var texts []string
	for _, content := range result.Content {
		texts, whole = append(texts, strings.TrimSuffix(content.Text, "\n")), whole || content.Type != "text"
	}
	if whole || texts == nil {
		texts = []string{string(result.Raw)}
	}
	lines, onTerminal := bufio.NewWriter(w), term.IsTerminal(int(os.Stdout.Fd()))
	for _, text := range texts {
		for line := range strings.SplitSeq(text, "\n") {
			if onTerminal {
				line = activity.Inert(strings.ReplaceAll(line, "\t", "    "))
			}
			_, _ = lines.WriteString(line) // the error stays
			_ = lines.WriteByte('\n')
		}
	}
	return lines.Flush()
}
