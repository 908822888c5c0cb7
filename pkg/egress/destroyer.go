package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// destroyBatch keeps the kernel's complaints within the socket's buffer.
const destroyBatch = 64

// A Destroyer aborts sockets in one network namespace.
type Destroyer struct {
	mu sync.Mutex
	fd int // negative once closed
}

// NewDestroyer returns a Destroyer for the calling thread's network namespace.
func NewDestroyer() (*Destroyer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return &Destroyer{fd: fd}, nil
}

// Close releases the Destroyer.
func (d *Destroyer) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	fd := d.fd
	d.fd = -1
	return unix.Close(fd)
}

// destroy aborts flows and returns those that were still there. On a kernel
// that can't destroy sockets they stay open, and the packet check stands alone.
func (d *Destroyer) destroy(flows []bpfFlow) (destroyed []bpfFlow, err error) {
	for batch := range slices.Chunk(flows, destroyBatch) {
		failed, err := d.send(batch)
		if err != nil {
			return destroyed, fmt.Errorf("destroy sockets: %w", err)
		}
		for i := range batch {
			if !failed[i] {
				destroyed = append(destroyed, batch[i])
			}
		}
	}
	return destroyed, nil
}

// send relies on the kernel doing the work within the write, and answering
// only the requests that failed.
func (d *Destroyer) send(batch []bpfFlow) (failed [destroyBatch]bool, err error) {
	var requests []byte
	for i := range batch {
		request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, 0)
		request.Seq = uint32(i)
		request.AddRawData(diagRequest(&batch[i]))
		requests = append(requests, request.Serialize()...)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := unix.Write(d.fd, requests); err != nil {
		return failed, err
	}
	var buffer [512]byte
	for {
		n, readErr := unix.Read(d.fd, buffer[:])
		if errors.Is(readErr, unix.EAGAIN) {
			return failed, err
		} else if readErr != nil {
			return failed, readErr
		}
		answers, parseErr := syscall.ParseNetlinkMessage(buffer[:n])
		err = errors.Join(err, parseErr)
		for _, answer := range answers {
			switch errno := syscall.Errno(-int32(binary.NativeEndian.Uint32(answer.Data))); errno {
			case unix.EOPNOTSUPP:
			case unix.ENOENT, unix.ESTALE:
				failed[answer.Header.Seq] = true
			default:
				failed[answer.Header.Seq], err = true, errno
			}
		}
	}
}

// diagRequest is a struct inet_diag_req_v2. The cookie keeps it from hitting
// another socket that has the same addresses by now.
func diagRequest(flow *bpfFlow) []byte {
	local, peer := flow.Local.addrPort(), flow.Peer.addrPort()
	request := make([]byte, 56)
	request[0], request[1] = unix.AF_INET6, flow.Peer.Protocol
	if peer.Addr().Is4() {
		request[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request[8:], local.Port())
	binary.BigEndian.PutUint16(request[10:], peer.Port())
	copy(request[12:], local.Addr().AsSlice())
	copy(request[28:], peer.Addr().AsSlice())
	binary.NativeEndian.PutUint32(request[44:], flow.Device)
	binary.NativeEndian.PutUint64(request[48:], flow.Cookie)
	return request
}
