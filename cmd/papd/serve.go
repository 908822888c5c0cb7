package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/control"
	"github.com/papd/papd/pkg/state"
	"github.com/papd/papd/pkg/systemd"
)

func serveCommand() *cobra.Command {
	var file string
	var untilIdle bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Serve enforces and logs for tasks. SIGHUP reloads the templates.

Stopping it ends no task and lifts no rule; the next daemon takes them back.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := serve(cmd.Context(), file, untilIdle)
			if untilIdle && errors.Is(err, state.ErrLocked) {
				time.Sleep(10 * time.Millisecond) // another is starting or leaving
			} else if untilIdle && err != nil {
				fmt.Println(err) // to the papd run that is waiting
			}
			return err
		},
	}
	configFlag(cmd, &file)
	cmd.Flags().BoolVar(&untilIdle, "until-idle", false, "stop and unload with the last task; close stdout when ready")
	cmd.Flags().Lookup("until-idle").Hidden = true
	return cmd
}

func serve(ctx context.Context, file string, untilIdle bool) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	systemd.LogToJournal()

	c, err := config.Load(file)
	if err != nil {
		return err
	}
	daemon, err := control.Open(c, untilIdle)
	if err != nil {
		return err
	}
	go func() {
		for range hangUps {
			if names, err := daemon.Reload(); err != nil {
				slog.Error("the old templates stay", "error", err)
			} else {
				slog.Info("reloaded", "templates", len(names))
			}
		}
	}()
	listener, err := listen(c.Socket)
	if err == nil {
		err = daemon.Serve(ctx, listener, func() {
			slog.Info("ready", "version", version, "socket", c.Socket)
			systemd.Ready(ctx, daemon.Check)
			if untilIdle {
				_ = syscall.Dup3(int(os.Stderr.Fd()), int(os.Stdout.Fd()), 0)
			}
		})
	}
	systemd.Stopping()
	if untilIdle && daemon.Drained() {
		return errors.Join(err, daemon.CloseAndUnload())
	}
	return errors.Join(err, daemon.Close())
}

// listen opens the control socket, for anyone: the daemon goes by who calls.
func listen(path string) (*net.UnixListener, error) {
	if listener, err := systemd.Listener(); listener != nil || err != nil {
		return listener, err
	}
	if conn, err := net.Dial("unix", path); err == nil {
		return nil, errors.Join(fmt.Errorf("another daemon listens at %s", path), conn.Close())
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // a killed daemon's; if it stays, listening says so
	}
	defer syscall.Umask(syscall.Umask(0))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return net.ListenUnix("unix", &net.UnixAddr{Name: path})
}

func reloadCommand() *cobra.Command {
	var out output
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Load the installed templates for future tasks, all or none",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reloaded, err := client.New("").Reload(cmd.Context())
			if err != nil {
				return err
			}
			return out.print(cmd, reloaded, fmt.Sprintf("%d installed: %s\n", len(reloaded.Templates), strings.Join(reloaded.Templates, " ")))
		},
	}
	out.register(cmd)
	return cmd
}

func unloadCommand() *cobra.Command {
	var file string
	var force bool
	cmd := &cobra.Command{
		Use:   "unload",
		Short: "Stop the daemon and remove its cgroups, programs and maps",
		Long:  "Unload removes all that an instance has in the kernel. Its log stays.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := config.Load(file)
			if err != nil {
				return err
			}
			return control.Unload(cmd.Context(), c, force)
		},
	}
	configFlag(cmd, &file)
	cmd.Flags().BoolVar(&force, "force", false, "end live tasks first")
	return cmd
}
