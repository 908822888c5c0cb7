// Package launch starts harnesses and tool servers, each in a sandbox. The daemon
// can't itself: its unit forbids mounts and changes of user, and they would
// inherit that.
//
// This package is not promised to importers.
package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/sandbox"
)

// Command is the hidden command of papd's that calls Serve.
const Command = "launch"

// A Job is one process to run.
type Job struct {
	Command        []string
	User           sandbox.User
	Task, Cgroup   string
	Deadline       time.Time
	Dir            string
	Write, Visible []string
	Secret         []string
	Env            map[string]string
}

type outcome struct {
	Status int
	Error  string
}

// Start runs a job with those standard streams, through the launcher at
// $PAPD_LAUNCHER or else one of its own. wait returns how it ended.
func Start(job *Job, stdio [3]*os.File) (wait func() error, err error) {
	conn, err := reach(os.Getenv("PAPD_LAUNCHER"))
	if err != nil {
		return nil, fmt.Errorf("start the launcher: %w", err)
	}
	if err := conn.Send(job, int(stdio[0].Fd()), int(stdio[1].Fd()), int(stdio[2].Fd())); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return func() error {
		defer conn.Close()
		var end outcome
		switch err := conn.Receive(&end); {
		case err != nil:
			return fmt.Errorf("the launcher ended: %w", err)
		case end.Error != "":
			return errors.New(end.Error)
		case end.Status != 0:
			return fmt.Errorf("exit status %d", end.Status)
		}
		return nil
	}, nil
}

func reach(socket string) (*link.Conn, error) {
	if socket != "" {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		return &link.Conn{UnixConn: conn}, err
	}
	conn, far, err := link.Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	cmd := exec.Command("/proc/self/exe", Command)
	cmd.Args[0], cmd.Dir, cmd.Stdin, cmd.SysProcAttr = "papd", "/", far, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1") // it starts sooner
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() { _ = cmd.Wait() }() // it reports over the link
	return conn, nil
}

// isDaemon reports whether a peer is root, and either started this process or is in
// the unit beside its keeper's. Root alone would not do: a container may have that.
func isDaemon(peer *unix.Ucred) bool {
	theirs, theirErr := cgroup.Dir("/").Of(int(peer.Pid))
	own, ownErr := cgroup.Dir("/").Of(os.Getpid())
	inUnit := theirErr == nil && ownErr == nil && theirs == own.Parent().Parent().Join("papd.service")
	return peer.Uid == 0 && (inUnit || int(peer.Pid) == os.Getppid())
}

// Serve runs the one job that the daemon sends on the socket at standard input.
func Serve() error {
	if peer, err := unix.GetsockoptUcred(0, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || !isDaemon(peer) {
		return errors.New("this command is for the daemon to run")
	}
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	conn, err := link.FromFile(os.NewFile(uintptr(fd), "daemon"))
	if err != nil {
		return err
	}
	var job Job
	if err := conn.Receive(&job); err != nil {
		return err
	}
	result, err := job.run(conn)
	end := outcome{Status: result.Status}
	if err != nil {
		end.Error = err.Error()
	}
	return conn.Send(end)
}

func (job *Job) run(conn *link.Conn) (sandbox.Result, error) {
	stdio, err := conn.Take(3)
	for fd, file := range stdio {
		err = errors.Join(err, unix.Dup3(int(file.Fd()), fd, 0), file.Close(), unix.SetNonblock(fd, false))
	}
	// The unit's keeper is spared when memory runs out. What it starts is not.
	if err := errors.Join(err, os.Chdir(job.Dir), os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)); err != nil {
		return sandbox.Result{}, err
	}
	unix.Umask(0o022)
	return sandbox.Run(sandbox.Spec{
		Command: job.Command, User: job.User, Task: job.Task, Cgroup: job.Cgroup, Deadline: job.Deadline,
		Write: job.Write, Visible: job.Visible, Secret: job.Secret, SetEnv: job.Env, OwnStdio: true,
		Notify: func(notice string) { fmt.Fprintln(os.Stderr, "papd:", notice) },
	})
}
