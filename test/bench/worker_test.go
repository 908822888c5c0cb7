package bench

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "worker" {
		work()
	} else if len(os.Args) > 2 && os.Args[1] == toolserver.Role {
		toolserver.Main(os.Args[2:])
	}
	lab.Main(m)
}

// A job is something for a worker to do Count times.
type job struct {
	Kind    string
	Count   int
	To      netip.AddrPort
	Data    []byte
	Args    []string
	Callers int // at once, each making Calls
	Calls   int
	Failure unix.Errno // what each time must end in
}

type outcome struct {
	Each  time.Duration
	Fault string
}

// A worker is a process, bare or under papd run, that times jobs itself. Its
// calls block, so that no poller blurs the figures.
type worker struct {
	b        *testing.B
	cmd      *lab.Cmd
	jobs     *gob.Encoder
	outcomes *gob.Decoder
}

func bare(b *testing.B, p *lab.Papd) *worker {
	return startWorker(b, p.Program(lab.ProbePath, "worker").With("PAPD_SOCKET="+p.Socket))
}

func confined(b *testing.B, p *lab.Papd, template string) *worker {
	return startWorker(b, p.Command("run", "--template", template, "--", lab.ProbePath, "worker"))
}

func startWorker(b *testing.B, cmd *lab.Cmd) *worker {
	cmd.Stdout = nil
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	lab.Check(b, errors.Join(inErr, outErr))
	return &worker{b, cmd.Start(), gob.NewEncoder(in), gob.NewDecoder(out)}
}

func (w *worker) do(j job) time.Duration {
	w.b.Helper()
	var result outcome
	if err := errors.Join(w.jobs.Encode(j), w.outcomes.Decode(&result)); err != nil || result.Fault != "" {
		w.b.Fatalf("%s: %v %s: %v", j.Kind, err, result.Fault, w.cmd.Output())
	}
	return result.Each
}

func (w *worker) rival(name string, j job) rival {
	return rival{name, func() time.Duration { return w.do(j) }}
}

func work() {
	jobs, outcomes := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var j job
		if jobs.Decode(&j) != nil {
			os.Exit(0)
		}
		var result outcome
		count, do, start := max(j.Count, 1), kinds[j.Kind], time.Now()
		for range count {
			if err := do(&j); j.Failure == 0 && err != nil || j.Failure != 0 && !errors.Is(err, j.Failure) {
				result.Fault = fmt.Sprintf("got %v, want errno %d", err, j.Failure)
				break
			}
		}
		result.Each = time.Since(start) / time.Duration(count)
		_ = outcomes.Encode(result)
	}
}

const bulkBytes = 64 << 20

var (
	held   []int
	buffer = make([]byte, 128<<10)
)

var kinds = map[string]func(*job) error{
	"call": func(j *job) error {
		return connected(unix.SOCK_STREAM, j.To, func(fd int) error { return exchange(fd, j.Data) })
	},
	"ask": func(j *job) error {
		return connected(unix.SOCK_DGRAM, j.To, func(fd int) error { return exchange(fd, j.Data) })
	},
	"upload": func(j *job) error {
		return connected(unix.SOCK_STREAM, j.To, func(fd int) error {
			err := exchange(fd, j.Data)
			for sent := 0; sent < bulkBytes && err == nil; {
				var n int
				n, err = unix.Write(fd, buffer)
				sent += n
			}
			_, readErr := read(fd, unix.Shutdown(fd, unix.SHUT_WR)) // until the server has it all
			return errors.Join(err, readErr)
		})
	},
	"download": func(j *job) error {
		return connected(unix.SOCK_STREAM, j.To, func(fd int) error {
			_, err := unix.Write(fd, j.Data)
			for got := 0; got < bulkBytes; {
				n, err := read(fd, err)
				if got += n; n <= 0 {
					return fmt.Errorf("cut short: %w", err)
				}
			}
			return nil
		})
	},
	"hold": func(j *job) error {
		fd, err := dial(unix.SOCK_STREAM, j.To)
		held = append(held, fd)
		return err
	},
	"hold udp": func(j *job) error {
		fd, err := dial(unix.SOCK_DGRAM, j.To)
		held = append(held, fd)
		return err
	},
	"talk": func(j *job) error { return exchange(held[len(held)-1], j.Data) },
	// drop fails unless all that is held has been aborted.
	"drop": func(*job) (err error) {
		for _, fd := range held {
			if errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); errno == 0 {
				err = errors.New("a connection is still open")
			}
			_ = unix.Close(fd)
		}
		held = nil
		return err
	},
	"get":      getPages(true),
	"get anew": getPages(false),
	"mcp open": openMCP,
	"mcp call": callMCP,
	"pin":      func(*job) error { return pin(0) },
	"resolve": func(j *job) error {
		_, err := net.LookupHost(j.Args[0])
		return err
	},
	"run": func(j *job) error {
		cmd := exec.Command(j.Args[0], j.Args[1:]...)
		cmd.Stderr = os.Stderr
		return cmd.Run()
	},
}

func dial(kind int, to netip.AddrPort) (int, error) {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fd, err
	}
	return fd, unix.Connect(fd, address)
}

func connected(kind int, to netip.AddrPort, use func(fd int) error) error {
	fd, err := dial(kind, to)
	defer func() { _ = unix.Close(fd) }()
	if err != nil {
		return err
	}
	return use(fd)
}

func exchange(fd int, data []byte) error {
	_, err := unix.Write(fd, data)
	n, err := read(fd, err)
	if n == 0 && err == nil {
		return errors.New("no answer")
	}
	return err
}

// read reads once, unless the step before it failed.
func read(fd int, before error) (int, error) {
	if before != nil {
		return 0, before
	}
	return unix.Read(fd, buffer)
}

// pin keeps this process's threads, and those that they start, on some cores.
func pin(cores ...int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if pinErr := unix.SchedSetaffinity(id, &set); !errors.Is(pinErr, unix.ESRCH) {
			err = errors.Join(err, pinErr)
		}
	}
	return err
}

func everyCore() (cores []int) {
	for core := range runtime.NumCPU() {
		cores = append(cores, core)
	}
	return cores
}
