package kernel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/test/lab"
)

// A tally counts what writers sent before and after an acknowledgement.
type tally struct{ before, after atomic.Int64 }

func (c *tally) Write(p []byte) (int, error) {
	c.before.Add(int64(bytes.Count(p, []byte("b"))))
	c.after.Add(int64(bytes.Count(p, []byte("A"))))
	return len(p), nil
}

func TestNoByteAfterTheAcknowledgement(t *testing.T) {
	const perTask = 50
	b := newBench(t)
	var template strings.Builder
	var overTCP, overUDP [perTask]tally
	var reading sync.WaitGroup
	address := func(i int) netip.AddrPort { return netip.AddrPortFrom(siteAddress.Addr(), uint16(5000+i)) }
	listeners := make([]net.Listener, perTask)
	template.WriteString("egress:\n")
	for i := range perTask {
		fmt.Fprintf(&template, "  c%d: {to: [\"tcp://%s\", \"udp://%[2]s\"]}\n", i, address(i))
		listeners[i] = b.sink(t, address(i).String()).listener
		datagrams, err := b.World.ListenPacket(address(i).String())
		check(t, err)
		t.Cleanup(func() { _ = datagrams.Close() })
		go func() { _, _ = io.Copy(&overUDP[i], datagrams.(net.Conn)) }()
	}
	template.WriteString("ratchet:\n")
	for i := range perTask {
		fmt.Fprintf(&template, "  s%d: {after: [l%[1]d], keep: [", i)
		for kept := i + 1; kept < perTask; kept++ {
			fmt.Fprintf(&template, "c%d,", kept)
		}
		template.WriteString("]}\n")
	}

	for range rounds(10000) / perTask {
		k := b.start(t, "%s", template.String())
		// Never connected, so never destroyed: only the packet check stops it.
		datagrams, err := k.open(unix.SOCK_DGRAM, siteAddress)
		check(t, err)
		for i := range perTask {
			stream, err := k.dial(unix.SOCK_STREAM, address(i))
			check(t, err)
			conn, err := listeners[i].Accept()
			check(t, err)
			reading.Go(func() { _, _ = io.Copy(&overTCP[i], conn); _ = conn.Close() })

			var acknowledged atomic.Bool
			var started, writing sync.WaitGroup
			for s, to := range map[socket]unix.Sockaddr{stream: nil, datagrams: sockaddr(address(i))} {
				started.Add(1)
				writing.Go(func() {
					if err := s.send([]byte("b"), 0, to); err != nil {
						t.Errorf("before the transition: %v", err)
					}
					started.Done()
					for !acknowledged.Load() {
						_ = s.send([]byte("b"), 0, to)
						runtime.Gosched()
					}
					if s.send([]byte("A"), 0, to) == nil {
						t.Errorf("a write succeeded after the acknowledgement (UDP: %t)", to != nil)
					}
				})
			}
			started.Wait()
			closed := k.ratchet(fmt.Sprint("l", i)).Closed
			acknowledged.Store(true)
			writing.Wait()
			stream.close()
			equal(t, "connections closed", closed, 1)
		}
		datagrams.close()
		k.end()
	}
	reading.Wait() // every server saw its connection end
	for i := range perTask {
		lab.Eventually(t, "the earlier bytes", func() bool { return overTCP[i].before.Load() > 0 && overUDP[i].before.Load() > 0 })
		equal(t, "later bytes that arrived", overTCP[i].after.Load()+overUDP[i].after.Load(), 0)
	}
}

const revocable = `
egress: {gone: {to: ["tcp://198.51.100.7:443", "udp://198.51.100.7:443", "tcp://[2001:db8:1::7]:443"]}, kept: {to: ["tcp://198.51.100.8:443"]}}
ratchet: {narrow: {after: [secret], keep: [kept]}}`

func TestTransitionClosesEveryKindOfConnection(t *testing.T) {
	b := newBench(t)
	server, k := b.TCP(":443"), b.start(t, revocable)
	b.UDP(site)
	var revoked []socket
	for range rounds(400) {
		for _, to := range []netip.AddrPort{siteAddress, mapped(siteAddress), netip.MustParseAddrPort("[2001:db8:1::7]:443")} {
			revoked = append(revoked, k.must(k.dial(unix.SOCK_STREAM, to)))
		}
	}
	onDevice := k.must(k.open(unix.SOCK_STREAM, siteAddress))
	check(t, errors.Join(unix.BindToDevice(int(onDevice), island.Link), onDevice.connect(siteAddress)))
	datagrams := k.must(k.dial(unix.SOCK_DGRAM, siteAddress))
	check(t, datagrams.write("x"))
	revoked = append(revoked, onDevice, datagrams)
	kept := k.must(k.dial(unix.SOCK_STREAM, netip.MustParseAddrPort("198.51.100.8:443")))

	// Connections that come and go must not make the walk miss one that stays.
	var done atomic.Bool
	var churning sync.WaitGroup
	churning.Go(func() {
		for i := 0; !done.Load() && i < 10000; i++ {
			if s, err := k.dial(unix.SOCK_STREAM, netip.MustParseAddrPort("198.51.100.8:443")); err == nil {
				_ = s.disconnect()
				s.close()
			}
		}
	})
	closed := k.ratchet("secret").Closed
	done.Store(true)
	churning.Wait()
	equal(t, "closed", closed, len(revoked))
	for _, s := range revoked {
		errno, err := unix.GetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_ERROR)
		check(t, err)
		equal(t, "a revoked socket's error", unix.Errno(errno), unix.ECONNABORTED)
	}
	check(t, kept.write("still here"))
	server.WaitText("still here")
}

// fill writes until the socket takes no more, then closes it, and returns how
// much it took. The kernel goes on sending.
func fill(t tester, k *task) (total int) {
	s, err := k.dial(unix.SOCK_STREAM, siteAddress)
	check(t, err)
	defer s.close()
	for {
		n, err := unix.SendmsgN(int(s), make([]byte, 1<<16), nil, nil, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return total
		}
		check(t, err)
		total += n
	}
}

func TestQueuedBytes(t *testing.T) {
	b := newBench(t)
	server := b.sink(t, site)

	t.Run("arrive after the command exits", func(t *testing.T) {
		k := b.start(t, revocable)
		queued := fill(t, k)
		k.end()
		equal(t, "bytes", len(<-server.take()), queued)
	})
	t.Run("don't after a transition", func(t *testing.T) {
		k := b.start(t, revocable)
		queued := fill(t, k)
		equal(t, "closed", k.ratchet("secret").Closed, 1)
		if arrived := len(<-server.take()); arrived >= queued { // the server held a part already
			t.Fatalf("%d of %d bytes arrived", arrived, queued)
		}
	})
}

// With no daemon, nothing destroys a socket, as on a kernel that can't.
func TestPacketCheckStandsAlone(t *testing.T) {
	n := lab.NewNetwork(t)
	root, err := cgroup.Root()
	check(t, err)
	subtree := root.Join(fmt.Sprint("papd-test-", time.Now().UnixNano()))
	check(t, subtree.Make())
	t.Cleanup(func() { check(t, subtree.Remove()) })
	enforcer, err := egress.Open(subtree)
	check(t, err)
	t.Cleanup(func() { check(t, enforcer.Close()) })
	template, err := policy.Parse(policy.Source{Text: []byte(revocable)}, nil)
	check(t, err)
	rules, err := enforcer.LoadRules(template)
	check(t, err)
	m, err := startMaker(n.Host, string(subtree))
	check(t, err)
	t.Cleanup(m.stop)
	_, err = m.open(unix.SOCK_STREAM, siteAddress)
	failsWith(t, "a socket in a cgroup that is no task", err, unix.EPERM)

	id, err := subtree.ID()
	check(t, err)
	task, err := enforcer.Add(egress.TaskSpec{Cgroup: id, Rules: rules, Live: template.Ratchet.All, Lifetime: time.Hour})
	check(t, err)
	listener, err := n.World.Listen(":443")
	check(t, err)
	defer listener.Close()
	open := func(address string) (inside socket, outside *net.TCPConn) {
		inside, err := m.dial(unix.SOCK_STREAM, netip.MustParseAddrPort(address))
		check(t, err)
		conn, err := listener.Accept()
		check(t, err)
		t.Cleanup(func() { inside.close(); _ = conn.Close() })
		return inside, conn.(*net.TCPConn)
	}
	gone, goneServer := open(site)
	kept, keptServer := open("198.51.100.8:443")
	// carries sends a byte each way, and says which of them arrived.
	carries := func(inside socket, outside *net.TCPConn, wait time.Duration) (out, in bool) {
		_, err := outside.Write([]byte("x"))
		check(t, errors.Join(err, inside.write("x"), outside.SetReadDeadline(time.Now().Add(wait))))
		sent, _ := outside.Read(make([]byte, 1))
		received, _ := unix.Poll([]unix.PollFd{{Fd: int32(inside), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		_, _, _ = unix.Recvfrom(int(inside), make([]byte, 1), unix.MSG_DONTWAIT)
		return sent > 0, received > 0
	}
	const moment = 300 * time.Millisecond
	expect := func(what string, inside socket, outside *net.TCPConn, want bool) {
		out, in := carries(inside, outside, map[bool]time.Duration{true: lab.Patience, false: moment}[want])
		equal(t, what, [2]bool{out, in}, [2]bool{want, want})
	}

	expect("before", gone, goneServer, true)
	task.Narrow(template.Ratchet.State([]string{"secret"}).Live, 2)
	task.Narrow(template.Ratchet.All, 3) // gives nothing back
	expect("revoked", gone, goneServer, false)
	expect("kept", kept, keptServer, true)
	task.Expire()
	expect("past the deadline", kept, keptServer, false)

	// Round the whole table, so that another cgroup has the slot.
	check(t, task.Remove())
	for i := range egress.MaxTasks {
		task, err = enforcer.Add(egress.TaskSpec{Cgroup: ^id, Rules: rules, Live: template.Ratchet.All, Lifetime: time.Hour})
		check(t, err)
		if i < egress.MaxTasks-1 {
			check(t, task.Remove())
		}
	}
	expect("after its slot has gone to another task", gone, goneServer, false)
}
