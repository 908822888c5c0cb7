package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/sandbox"
)

// handOver gives a task's connection to its graph's harness, which it starts if need be.
// With a site, the connection was meant for that.
func (d *Daemon) handOver(t *task, conn net.Conn, site *link.Site) {
	r := forTools
	if site != nil {
		r = forRequests
	}
	if !d.begin() {
		turnAway(conn, errStopping)
		return
	}
	defer d.working.Done()
	g := t.graph
	g.admitting.Lock()
	defer g.admitting.Unlock()
	h, err := t.harness(r)
	if err == nil && h.admit(t, conn, site) != nil { // it has only just died
		if h, err = t.harness(r); err == nil {
			err = h.admit(t, conn, site)
		}
	}
	if err != nil {
		turnAway(conn, fmt.Errorf("the harness: %w", err))
		return
	}
	_ = conn.Close()
}

// serveHarnessSocket hands over the connections of the harnesses' unix socket.
func (d *Daemon) serveHarnessSocket(listener *peerListener) error {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		go func() {
			if who, err := d.identify(conn.(*peer)); err != nil || who.task == nil {
				turnAway(conn, errors.Join(forbidden("the harness answers only inside a task"), err))
			} else {
				d.handOver(who.task, conn, nil)
			}
		}()
	}
}

// listenForHarnesses opens the socket, in a directory that tasks keep in view across restarts.
func (d *Daemon) listenForHarnesses() (*peerListener, error) {
	path := d.config.HarnessDir()
	if err := errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o755)); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	short := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), sandbox.HarnessSocket) // whatever the path's length
	_ = os.Remove(short)                                                         // the last daemon's
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	return &peerListener{UnixListener: listener}, os.Chmod(short, 0o666)
}
