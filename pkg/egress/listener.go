package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// MarkService tells the programs that a listener is the daemon's. A port alone
// would not do: while the daemon is down, anyone could take it.
func (e *Enforcer) MarkService(listener *net.TCPListener) error {
	return e.mark(listener, &bpfSocketState{Role: uint8(bpfRoleSERVICE_SOCKET)})
}

// Redirect sends the task's DNS over UDP to dns, and its TCP calls to service.
// Both must be in the task's network namespace.
func (t *Task) Redirect(dns *net.UDPConn, service *net.TCPListener) error {
	err := t.enforcer.mark(dns, &bpfSocketState{Role: uint8(bpfRoleDNS_SOCKET), Cgroup: t.cgroup, Slot: t.index})
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint16(t.slot.DnsPort[:], uint16(dns.LocalAddr().(*net.UDPAddr).Port))
	binary.BigEndian.PutUint16(t.slot.ServicePort[:], uint16(service.Addr().(*net.TCPAddr).Port))
	return nil
}

// DNSPort returns the port last given to Redirect, or zero.
func (t *Task) DNSPort() uint16 { return binary.BigEndian.Uint16(t.slot.DnsPort[:]) }

func (e *Enforcer) mark(socket syscall.Conn, state *bpfSocketState) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var putErr error
	err = raw.Control(func(fd uintptr) { putErr = e.maps.Sockets.Put(int32(fd), state) })
	if err := errors.Join(err, putErr); err != nil {
		return fmt.Errorf("mark papd's listener: %w", err)
	}
	return nil
}

// A Caller is who called the daemon.
type Caller struct {
	Process event.Process
	// For ServiceRelay: where the connection was meant to go, and whether the harness
	// must decide its requests.
	Intended netip.AddrPort
	Mediated bool
}

// Caller returns who in the task last called the daemon from there, or the zero value.
func (t *Task) Caller(protocol policy.Protocol, from netip.AddrPort) Caller {
	return t.caller(t.enforcer.maps.Callers.Lookup, protocol, from)
}

// TakeCaller is Caller, and forgets the answer, so that no later connection from
// outside the task can pass for this one.
func (t *Task) TakeCaller(protocol policy.Protocol, from netip.AddrPort) Caller {
	return t.caller(t.enforcer.maps.Callers.LookupAndDelete, protocol, from)
}

func (t *Task) caller(lookup func(key, value any) error, protocol policy.Protocol, from netip.AddrPort) Caller {
	key := bpfCallerKey{Slot: t.index, Port: from.Port(), Protocol: uint16(protocol)}
	if protocol == policy.TCP {
		key.Address = addressWords(from.Addr())[3]
	}
	var caller bpfCaller
	if lookup(&key, &caller) != nil {
		return Caller{}
	}
	return Caller{caller.Process.event(), caller.Intended.addrPort(), caller.Marks&uint32(bpfMarkMEDIATED) != 0}
}
