// Package control is the daemon: it dispatches, narrows and ends tasks, and
// serves the control API. It starts no task's process; callers do that, in the
// cgroup that they are given.
//
// Locks are taken in this order: a graph's, then the daemon's. The kernel's
// decisions and DNS lookups take neither.
//
// This package is not promised to importers.
package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/resolver"
	"github.com/papd/papd/pkg/state"
	"github.com/papd/papd/pkg/tunnel"
)

// A Daemon is one running instance.
type Daemon struct {
	config  *config.Config
	mount   cgroup.Dir
	subtree cgroup.Dir
	// untilIdle makes the daemon stop with its last task.
	untilIdle bool
	opened    time.Time

	store     *state.Store
	log       *activity.Log
	enforcer  *egress.Enforcer
	resolver  *resolver.Resolver
	watcher   *cgroup.Watcher
	templates *templates
	networks  *networks
	metrics   *metrics
	inside    *insideListener
	proxy     *tunnel.Proxy // or nil
	relayed   quota
	closers   []func() error

	// working counts what must finish before the kernel's maps are let go.
	working sync.WaitGroup
	drained chan struct{} // closed when the daemon stops of its own accord

	mu       sync.RWMutex
	stopping bool
	tasks    map[string]*task // those that have not ended
	byCgroup map[cgroup.Dir]*task
	byKernel map[*egress.Task]*task
	perOwner map[uint32]int // tasks, those being dispatched included
	reports  reports

	changingResults sync.Mutex
}

// Open takes over an instance, and the tasks that it has.
func Open(c *config.Config, untilIdle bool) (*Daemon, error) {
	d := &Daemon{
		config: c, untilIdle: untilIdle, opened: time.Now(), drained: make(chan struct{}), inside: newInsideListener(),
		tasks: map[string]*task{}, byCgroup: map[cgroup.Dir]*task{}, byKernel: map[*egress.Task]*task{},
		perOwner: map[uint32]int{},
	}
	if err := d.open(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) open() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the daemon needs root, to attach its programs to a cgroup: use sudo")
	}
	if d.resolver, err = resolver.New(resolver.Config{Upstreams: d.config.Upstreams}); err != nil {
		return err
	}
	if d.store, err = state.Open(d.config.StateDir); err != nil {
		return err
	}
	if err := d.claimSubtree(); err != nil {
		return err
	}
	if d.log, err = activity.Open(d.config.LogDir()); err != nil {
		return err
	}
	d.closers = append(d.closers, d.log.Close)
	if d.enforcer, err = egress.Open(d.subtree); err != nil {
		return err
	}
	d.closers = append(d.closers, d.enforcer.Close)
	if d.watcher, err = cgroup.NewWatcher(); err != nil {
		return err
	}
	d.closers = append(d.closers, d.watcher.Close)
	if d.networks, err = newNetworks(d.enforcer, d.serveCall); err != nil {
		return err
	}
	d.closers = append(d.closers, d.networks.close)
	d.metrics = newMetrics(d)
	d.templates = newTemplates(d.enforcer, d.store)
	if d.templates.common, err = d.openProxy(); err != nil {
		return err
	}

	if err := d.startExport(); err != nil {
		return err
	}
	d.keepLog()

	if err := d.recover(); err != nil {
		return err
	}
	if err := d.enforcer.Start(); err != nil {
		return err
	}
	if _, err := d.Reload(startUp); err != nil {
		if len(d.liveTasks()) == 0 {
			return err
		}
		// Tasks that are running need their DNS more than new ones need this.
		slog.Error("no templates are installed until papd reload succeeds", "error", err)
	}
	return nil
}

func (d *Daemon) claimSubtree() (err error) {
	if d.mount, err = cgroup.Root(); err != nil {
		return err
	}
	d.subtree = resolveCgroup(d.mount, d.config.Cgroup)
	if err := d.checkEnforceable(d.subtree); err != nil {
		return err
	}
	if last := d.store.Cgroup; last != "" && last != d.subtree && last.Populated() {
		return fmt.Errorf("this instance still has tasks in %s; run papd unload before moving it to %s", last, d.subtree)
	}
	if err := d.subtree.Make(); err != nil {
		return err
	}
	lock, err := state.Lock(string(d.subtree))
	if err != nil {
		return err
	}
	d.closers = append(d.closers, lock.Close)
	// Whatever is there would lose its network, and be killed by papd unload.
	for _, pid := range d.subtree.Processes() {
		if in, err := d.mount.Of(pid); err == nil && !inTaskCgroup(d.subtree, in) {
			return fmt.Errorf("cgroup: %s is in use by process %d; give papd a cgroup of its own", d.subtree, pid)
		}
	}
	return d.store.SetCgroup(d.subtree)
}

// resolveCgroup accepts a path below the mount, or one that includes it.
func resolveCgroup(mount cgroup.Dir, path string) cgroup.Dir {
	if whole := cgroup.Dir("/").Join(path); path[0] == '/' && mount.Holds(whole) {
		return whole
	}
	return mount.Join(path)
}

// checkEnforceable refuses a cgroup that holds the daemon, as the root one does.
func (d *Daemon) checkEnforceable(dir cgroup.Dir) error {
	own, err := d.mount.Of(os.Getpid())
	if err == nil && dir.Holds(own) {
		err = badRequest("cgroup %s holds papd itself; name one that holds only tasks", dir)
	}
	return err
}

// Serve answers on listener until ctx ends or the daemon is drained. It calls
// ready once nothing more can go wrong in starting.
func (d *Daemon) Serve(ctx context.Context, listener *net.UnixListener, ready func()) error {
	defer listener.Close()
	failed := make(chan error, 4)
	if d.config.Metrics != "" && !d.untilIdle {
		socket, err := net.Listen("tcp", d.config.Metrics)
		if err != nil {
			return fmt.Errorf("metrics: %w", err)
		}
		server := d.metrics.server()
		defer server.Close()
		go func() { failed <- server.Serve(socket) }()
	}
	harnesses, err := d.listenForHarnesses()
	if err != nil {
		return err
	}
	defer harnesses.Close()
	go func() { failed <- d.serveHarnessSocket(harnesses) }()
	api := d.apiServer()
	go func() { failed <- api.Serve(&peerListener{UnixListener: listener}) }()
	go func() { failed <- api.Serve(d.inside) }()
	if d.untilIdle {
		defer time.AfterFunc(startGrace, func() { d.stopIfIdle() }).Stop()
	}
	ready()

	select {
	case <-ctx.Done():
	case <-d.drained:
	case err = <-failed:
	}
	// Requests under way get their answers; those that follow the log don't end.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if api.Shutdown(grace) != nil {
		_ = api.Close()
	}
	return err
}

// Drained reports whether the daemon has stopped with no task left.
func (d *Daemon) Drained() bool {
	select {
	case <-d.drained:
		return true
	default:
		return false
	}
}

// stopIfIdle stops the daemon if it has no task, and reports whether it has none.
func (d *Daemon) stopIfIdle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.perOwner) > 0 {
		return false
	}
	if !d.Drained() {
		close(d.drained)
	}
	return true
}

// Check returns once the daemon is known not to be stuck.
func (d *Daemon) Check() { d.liveTasks() }

// begin registers work that uses the kernel's maps, unless the daemon is
// closing. The caller then calls working.Done.
func (d *Daemon) begin() bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if !d.stopping {
		d.working.Add(1)
	}
	return !d.stopping
}

// Close stops the daemon. Its tasks live on, enforced, without DNS.
func (d *Daemon) Close() error { return d.close(func() error { return nil }) }

// CloseAndUnload stops a drained daemon and removes the instance from the kernel.
func (d *Daemon) CloseAndUnload() error {
	return d.close(func() error { return unload(d.config, d.store, false) })
}

// close calls last when only the state directory is still held.
func (d *Daemon) close(last func() error) (err error) {
	d.dismissHarnesses()
	d.mu.Lock()
	d.stopping = true
	d.mu.Unlock()
	d.working.Wait()

	for _, t := range d.byKernel { // nothing changes it any more
		t.stopServing()
	}
	if d.enforcer != nil {
		d.enforcer.Stop()
	}
	for _, closer := range slices.Backward(d.closers) {
		err = errors.Join(err, closer())
	}
	if d.store != nil {
		err = errors.Join(err, last(), d.store.Close())
	}
	return err
}

// warn logs a failure that has no caller to go to.
func warn(what string, err error) {
	if err != nil {
		slog.Warn(what, "error", err)
	}
}
