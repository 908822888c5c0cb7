package control

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/tunnel"
)

const (
	// maxRelayed bounds one task's tunnels, with its connections on their way to the harness.
	maxRelayed = 1024
	dialWait   = 10 * time.Second
	// hintWait is how long the host's own lookup may delay a name that the proxy will resolve.
	hintWait = 500 * time.Millisecond
)

// relay takes a connection that the kernel has granted, and sent here instead of to its peer.
func (t *task) relay(conn *net.TCPConn, caller egress.Caller) {
	site := link.Site{Name: t.kernel.NameAt(caller.Intended), Address: caller.Intended, Process: caller.Process}
	if site.Address.Port() == 0 { // only a task's own connection has a caller on record
		tunnel.Abort(conn)
		return
	}
	p := &passage{task: t, Site: site, near: conn, host: cmp.Or(site.Name, site.Address.Addr().String())}
	leave, ok := t.daemon.relayed.enter(t.CgroupID, maxRelayed)
	if !ok {
		p.refuse(event.Limit, nil)
		return
	}
	defer leave()
	if caller.Mediated && t.helps == nil {
		t.daemon.handOver(t, conn, &site)
	} else {
		p.carry()
	}
}

// A passage is a connection that the daemon carries. The kernel goes on judging the task's
// end of it, hello and transitions included, as if it led straight to its peer.
type passage struct {
	link.Site
	task *task
	near *net.TCPConn
	host string // a name, or else an address
}

func (p *passage) carry() {
	t, d, port := p.task, p.task.daemon, p.Address.Port()
	proxied, wait := d.proxy != nil && !d.config.Proxy.Bypass.Has(p.host, port), dialWait
	if proxied {
		wait = hintWait
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	addresses, refusal := p.vet(d.addressesOf(ctx, p.host))
	if len(addresses) > 0 && proxied && d.config.Proxy.Bypass.Has(addresses[0].String(), port) {
		proxied = false
	}

	var far net.Conn
	var early []byte
	err := errors.New("the name has no address")
	switch target := net.JoinHostPort(p.host, strconv.Itoa(int(port))); {
	case refusal != "" && (proxied || len(addresses) == 0): // the proxy may choose any of them
		p.refuse(refusal, nil)
		return
	case proxied && t.isHarness() && speaksHTTP1(p.near):
		d.proxy.Forward(p.near, target)
		return
	case proxied:
		far, early, err = d.proxy.Connect(context.Background(), target)
	default:
		for i := 0; i < len(addresses) && err != nil; i++ {
			far, err = net.DialTimeout("tcp", netip.AddrPortFrom(addresses[i], port).String(), dialWait)
		}
	}
	if err != nil {
		p.refuse(event.UpstreamFailed, err)
		return
	}
	_, _ = p.near.Write(early) // a failure shows at the next
	tunnel.Splice(p.near, far)
}

// vet returns the addresses that the task may reach under that name, once it has met their
// labels, and why it may not reach some other.
func (p *passage) vet(addresses []netip.Addr) (open []netip.Addr, refusal event.Reason) {
	t, d, port := p.task, p.task.daemon, p.Address.Port()
	for _, address := range addresses {
		v := policy.Verdict{Reason: event.Granted} // an address alone has been judged
		if p.Name != "" {
			v = t.template.Explain(policy.Connection{
				Protocol: policy.TCP, Name: p.Name, Address: address, Own: d.networks.own.hasAddress(address), Port: port,
				Hello: policy.Hello{TLS: true, ServerName: p.Name},
			}, t.template.Ratchet.All)
		}
		switch {
		case !v.Reason.Allows():
			refusal = v.Reason
		case v.Mediated, d.proxy != nil && port == d.config.Proxy.Port && slices.Contains(d.proxyAddresses(), address):
			refusal = event.DenyRule
		case p.meet(v.Labels) != nil:
			refusal = event.Unacknowledged
		default:
			open = append(open, address)
		}
	}
	return open, refusal
}

// meet is for the labels of the real address, which the kernel never sees.
func (p *passage) meet(labels []string) error {
	if len(labels) == 0 {
		return nil
	} else if !p.task.daemon.begin() {
		return errStopping
	}
	defer p.task.daemon.working.Done()
	return p.task.meetFor(labels, p.resource())
}

func (p *passage) resource() string {
	return "tcp://" + net.JoinHostPort(p.host, strconv.Itoa(int(p.Address.Port())))
}

func (p *passage) refuse(reason event.Reason, cause error) {
	t, d := p.task, p.task.daemon
	defer tunnel.Abort(p.near)
	if !d.begin() {
		return
	}
	defer d.working.Done()
	if d.taskOf(t.kernel) != t { // its slot may be another's by now
		return
	}
	e := t.event(event.Network, event.Connect, p.resource(), reason, t.version())
	if e.Host, e.Process = p.Name, p.Process; cause != nil {
		e.Outcome = cause.Error()
	}
	t.count(reason)
	t.record(e)
}

// speaksHTTP1 waits for a harness's first bytes, which begin TLS, HTTP/2 or else HTTP/1.
func speaksHTTP1(conn syscall.Conn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var start [4]byte
	_ = raw.Read(func(fd uintptr) bool { // with nothing read it is none
		_, _, err := unix.Recvfrom(int(fd), start[:], unix.MSG_PEEK)
		return !errors.Is(err, unix.EAGAIN)
	})
	return start[0] >= 'A' && start[0] <= 'Z' && !bytes.Equal(start[:], []byte("PRI "))
}
