package doctor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
)

// daemonWait leaves time for systemd to start a daemon that isn't running.
const daemonWait = 15 * time.Second

// examineKernel never finds a fatal fault: distributions backport features, so
// trying them is what decides.
func examineKernel() Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // can't fail
	release := unix.ByteSliceToString(name.Release[:])
	f := Finding{Name: "Linux 6.1 or later", Detail: release + " on " + runtime.GOARCH, Without: "papd is untested on this kernel"}
	if abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno == 0 {
		f.Detail += fmt.Sprintf(", Landlock ABI %d", abi)
	}
	return f.concluded(checkRelease(release))
}

func checkRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 6 || major == 6 && minor < 1 {
		return fmt.Errorf("this is %s", release)
	}
	return nil
}

func examinePeerPIDFD() Finding {
	return Finding{
		Name:    "SO_PEERPIDFD (Linux 6.5)",
		Without: "the daemon finds a caller by process id, which another process of the same user may have taken over",
	}.concluded(tryPeerPIDFD())
}

func tryPeerPIDFD() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	pidfd, err := unix.GetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if err != nil {
		return err
	}
	return unix.Close(pidfd)
}

func examineDaemon(ctx context.Context) Finding {
	f := Finding{
		Name:    "a running daemon",
		Without: "papd run works only with sudo, on a host with no papd configuration; start papd.service or papd serve",
	}
	ctx, cancel := context.WithTimeout(ctx, daemonWait)
	defer cancel()
	daemon := client.New("")
	defer daemon.Close()

	tasks, err := daemon.Tasks(ctx)
	if refusal, refused := errors.AsType[*client.Error](err); refused {
		f.Detail, err = "it answers: "+refusal.Message, nil
	} else if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("its socket is there, but gave no answer in %s", daemonWait)
	} else {
		f.Detail = fmt.Sprintf("live tasks that you can see: %d", len(tasks))
	}
	return f.concluded(err)
}
