package lab

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Disk is a small file system that only the machine sees.
type Disk struct {
	machine *Machine
	ballast string
}

// NewDisk mounts so many bytes at a new directory of the machine.
func (m *Machine) NewDisk(dir string, size int) *Disk {
	m.t.Helper()
	Check(m.t, os.Mkdir(m.Path(dir), 0o700))
	Check(m.t, m.do(func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("mode=700,size=", size)) }))
	return &Disk{m, m.Path(dir + "/ballast")}
}

// Fill takes all the blocks that are free. Files can still grow to the end of
// their last one.
func (d *Disk) Fill() {
	t := d.machine.t
	t.Helper()
	file, err := os.OpenFile(d.ballast, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(t, err)
	defer file.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
}

// Free gives back what Fill took.
func (d *Disk) Free() {
	d.machine.t.Helper()
	Check(d.machine.t, os.Remove(d.ballast))
}
