package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
)

// logFiles says which log a command that reads the files themselves is about.
type logFiles struct {
	output
	config, dir string
}

// command makes a command that calls run with the log's directory.
func (f *logFiles) command(use, short string, run func(cmd *cobra.Command, dir string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := f.find(cmd)
		if err == nil {
			err = run(cmd, dir)
		}
		if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
			return fmt.Errorf("%w; use sudo", err)
		}
		return err
	}
	configFlag(cmd, &f.config)
	cmd.Flags().StringVar(&f.dir, "dir", "", "the `DIRECTORY` of the segments, such as a copy, instead of this host's")
	cmd.MarkFlagsMutuallyExclusive("config", "dir")
	f.register(cmd)
	return cmd
}

// find also has a running daemon sign all that it has logged.
func (f *logFiles) find(cmd *cobra.Command) (string, error) {
	if f.dir != "" {
		return filepath.Abs(f.dir)
	}
	var served string
	dir, err := askOrFindLog(f.config, func(daemon *client.Client) (err error) {
		served, err = daemon.SignLog(cmd.Context())
		return err
	})
	return cmp.Or(served, dir), err
}

func logKeyCommand() *cobra.Command {
	var f logFiles
	return f.command("key", "Print the public key that verifies the log", func(cmd *cobra.Command, dir string) error {
		key, err := ownKey(dir)
		if err != nil {
			return err
		}
		return f.print(cmd, map[string]string{"key": key.String()}, key.String()+"\n")
	})
}

func ownKey(dir string) (activity.Key, error) {
	key, err := activity.KeyOf(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; the daemon makes the key when it first starts, and to verify a copy takes --key", err)
	}
	return key, err
}

func logCheckpointCommand() *cobra.Command {
	var f logFiles
	return f.command("checkpoint", "Print a signed checkpoint of the log, to keep on another machine", func(cmd *cobra.Command, dir string) error {
		key, err := ownKey(dir)
		if err != nil {
			return err
		}
		checkpoint, err := activity.LastCheckpoint(dir, key)
		if err != nil {
			return err
		}
		return f.print(cmd, checkpoint, checkpoint.Note)
	})
}

func logReindexCommand() *cobra.Command {
	var f logFiles
	return f.command("reindex", "Make the log's index anew from its segments", func(cmd *cobra.Command, dir string) error {
		segments, err := activity.Reindex(cmd.Context(), dir)
		if err != nil {
			return err
		}
		return f.print(cmd, map[string]int{"segments": segments}, fmt.Sprintf("finished segments indexed: %d\n", segments))
	})
}
