package lab

import (
	"os"

	"github.com/papd/papd/pkg/cgroup"
)

// NewCgroup makes an empty cgroup that is no instance's. Whatever is in it when
// the test ends is killed.
func (n *Network) NewCgroup() cgroup.Dir {
	n.t.Helper()
	path, err := os.MkdirTemp(CgroupRoot(n.t), "papd-lab-")
	Check(n.t, err)
	dir := cgroup.Dir(path)
	n.t.Cleanup(func() {
		Check(n.t, dir.Kill())
		Check(n.t, dir.Remove())
	})
	return dir
}

// ProbeIn starts a probe straight in a cgroup, with no papd run and no sandbox.
func (m *Machine) ProbeIn(dir string) *Probe {
	m.t.Helper()
	file, err := os.Open(dir)
	Check(m.t, err)
	defer file.Close()
	c := m.Program(ProbePath)
	c.SysProcAttr.UseCgroupFD, c.SysProcAttr.CgroupFD = true, int(file.Fd())
	return c.Probe()
}
