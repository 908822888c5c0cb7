package link

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxFiles is the most descriptors that one message has.
const maxFiles = 4

// A Conn is one end of a link. Any goroutine may send, and one may receive.
type Conn struct {
	*net.UnixConn
	sending sync.Mutex

	decoder *json.Decoder
	files   []*os.File // received, and not yet taken
}

// Pair returns one end of a new link, and the other as a file for a new process.
func Pair() (*Conn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	far := os.NewFile(uintptr(ends[1]), "link")
	near, err := FromFile(os.NewFile(uintptr(ends[0]), "link"))
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return near, far, nil
}

// FromFile takes over a unix socket.
func FromFile(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if socket, ok := conn.(*net.UnixConn); ok {
		return &Conn{UnixConn: socket}, nil
	}
	return nil, errors.Join(errors.New("not a unix socket"), conn.Close())
}

// Send sends a message, with copies of descriptors.
func (c *Conn) Send(message any, fds ...int) error {
	line, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	line = append(line, '\n')
	c.sending.Lock()
	defer c.sending.Unlock()
	n, _, err := c.WriteMsgUnix(line, rights, nil)
	if err == nil && n < len(line) {
		_, err = c.Write(line[n:])
	}
	return err
}

// Receive reads a message from an end that is trusted, and keeps its descriptors for Take.
func (c *Conn) Receive(message any) error {
	if c.decoder == nil {
		c.decoder = json.NewDecoder((*collector)(c))
	}
	return c.decoder.Decode(message)
}

// Take returns the descriptors that came with the last message.
func (c *Conn) Take(count int) ([]*os.File, error) {
	if count > len(c.files) {
		return nil, errors.New("a descriptor did not arrive")
	}
	files := c.files[:count:count]
	c.files = c.files[count:]
	return files, nil
}

// A collector reads, and queues the descriptors that it meets.
type collector Conn

func (c *collector) Read(into []byte) (int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, size, flags, _, err := c.ReadMsgUnix(into, control)
	if err != nil {
		return 0, err
	} else if flags&unix.MSG_CTRUNC != 0 { // the next would be taken for the one that was lost
		return 0, errors.New("a descriptor was lost")
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // nothing else is asked for
		for _, fd := range fds {
			_ = unix.SetNonblock(fd, true) // so that it takes deadlines
			c.files = append(c.files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	return n, err
}
