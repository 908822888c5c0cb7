package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
)

// daemonWait bounds how long a daemon may take to start, or to leave.
const daemonWait = time.Minute

// A daemonLink is a client that, on a host where papd is not set up, starts a
// daemon for as long as there are tasks.
type daemonLink struct {
	*client.Client
	exited chan struct{} // closed when the daemon that it started, if any, is gone
}

// unconfigured reports whether the default instance is meant, and has no configuration.
func unconfigured() bool {
	_, err := os.Stat(config.DefaultFile)
	return errors.Is(err, os.ErrNotExist) && os.Getenv("PAPD_SOCKET") == "" && os.Getenv("PAPD_TASK") == ""
}

func (d *daemonLink) dispatch(ctx context.Context, request client.Dispatch) (*client.Launch, error) {
	for start := time.Now(); ; {
		launch, err := d.Dispatch(ctx, request)
		var refusal *client.Error
		refused := errors.As(err, &refusal) && refusal.Status != http.StatusServiceUnavailable
		switch {
		case err == nil:
			return launch, nil
		case refused:
			if d.exited != nil && d.Drain(ctx, false) == nil {
				d.waitForExit()
			}
			return nil, err
		case !unconfigured() || time.Since(start) > daemonWait:
			return nil, err
		case os.Geteuid() != 0:
			return nil, fmt.Errorf("%w; use sudo, or start papd.service", err)
		}
		if err := d.start(); err != nil {
			return nil, err
		}
	}
}

// start returns when a daemon may be ready: this one, or that of another papd
// run which got there first.
func (d *daemonLink) start() error {
	// The daemon closes its stdout when it is ready.
	ready, readyWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	serve := exec.Command("/proc/self/exe", "serve", "--until-idle")
	serve.Args[0], serve.Dir, serve.Stdout = "papd", "/", readyWriter
	serve.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it may outlive this terminal
	if err := errors.Join(serve.Start(), readyWriter.Close()); err != nil {
		return fmt.Errorf("start a daemon: %w", err)
	}
	d.exited = make(chan struct{})
	go func(exited chan struct{}) {
		_ = serve.Wait() // a failure to start comes through the pipe
		close(exited)
	}(d.exited)

	failure, err := io.ReadAll(ready)
	if failure = bytes.TrimSpace(failure); len(failure) > 0 {
		return errors.New(strings.ToValidUTF8(string(failure), "?"))
	}
	time.Sleep(time.Millisecond)
	return err
}

// waitForExit waits until a daemon that this process started has cleared up.
func (d *daemonLink) waitForExit() {
	if d.exited != nil {
		select {
		case <-d.exited:
		case <-time.After(daemonWait):
		}
	}
}
