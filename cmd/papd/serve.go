package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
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
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/systemd"
)

// statusMistake is EX_CONFIG, after which papd.service is not restarted.
const statusMistake = 78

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
			if untilIdle {
				return serveUntilIdle(cmd.Context(), file)
			}
			return serveForGood(cmd.Context(), file)
		},
	}
	configFlag(cmd, &file)
	cmd.Flags().BoolVar(&untilIdle, "until-idle", false, "stop and unload with the last task; close stdout when ready")
	cmd.Flags().Lookup("until-idle").Hidden = true
	return cmd
}

// serveUntilIdle is the daemon that papd run starts. Whatever systemd unit that
// runs in, this is not its service.
func serveUntilIdle(ctx context.Context, file string) error {
	err := serve(ctx, file, nil, true, func(*control.Daemon) func() {
		_ = syscall.Dup3(int(os.Stderr.Fd()), int(os.Stdout.Fd()), 0)
		return func() {}
	})
	if errors.Is(err, state.ErrLocked) {
		time.Sleep(10 * time.Millisecond) // another is starting or leaving
	} else if err != nil {
		fmt.Println(err) // to the papd run that is waiting
	}
	return err
}

// serveForGood is the daemon that an operator or systemd starts.
func serveForGood(ctx context.Context, file string) error {
	toJournal := systemd.LogToJournal()
	// First, or the programs that the daemon runs would inherit the socket.
	socket, err := systemd.Socket()
	if err != nil {
		return err
	}
	started := false
	err = serve(ctx, file, socket, false, func(daemon *control.Daemon) func() {
		started = true
		return systemd.Ready(daemon.Check)
	})
	if err == nil {
		return nil
	}

	exit := &exitError{1, err}
	if toJournal {
		slog.Error("the daemon failed", "error", err)
		exit.err = nil
	}
	if socket != nil && !started {
		systemd.TurnAway(socket, "the daemon can't start; see journalctl -u papd")
		if isMistake(err) {
			exit.status = statusMistake
		}
	}
	return exit
}

// isMistake reports whether err lies in the configuration or a template, so
// that starting again won't help.
func isMistake(err error) bool {
	_, inFile := errors.AsType[strictyaml.Errors](err)
	refusal, refused := errors.AsType[*client.Error](err)
	return inFile || refused && refusal.Status == http.StatusBadRequest
}

// serve runs the daemon on systemd's socket, or if that is nil on its own.
func serve(ctx context.Context, file string, socket *os.File, untilIdle bool, ready func(*control.Daemon) (stopping func())) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)

	c, err := config.Load(file)
	if err != nil {
		return err
	}
	var listener *net.UnixListener
	if socket != nil {
		if listener, err = systemd.Listen(socket); err != nil {
			return err
		}
		c.Socket = listener.Addr().String() // the one to hide from tasks
	}
	daemon, err := control.Open(c, untilIdle)
	if err != nil {
		return err
	}
	go reloadOn(hangUps, daemon)
	if listener == nil {
		listener, err = listen(c.Socket)
	}
	stopping := func() {}
	if err == nil {
		err = daemon.Serve(ctx, listener, func() {
			slog.Info("ready", "version", version, "socket", c.Socket)
			stopping = ready(daemon)
		})
	}
	stopping()
	if untilIdle && daemon.Drained() {
		return errors.Join(err, daemon.CloseAndUnload())
	}
	return errors.Join(err, daemon.Close())
}

func reloadOn(signals <-chan os.Signal, daemon *control.Daemon) {
	for range signals {
		if names, err := daemon.Reload(control.HangUp); err != nil {
			slog.Error("the old templates stay", "error", err)
		} else {
			slog.Info("reloaded", "templates", len(names))
		}
	}
}

// listen opens the control socket, for anyone: the daemon goes by who calls.
func listen(path string) (*net.UnixListener, error) {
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
