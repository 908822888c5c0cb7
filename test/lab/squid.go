package lab

// Squid prepares Debian's Squid, as Bob, with shared memory that no other Squid has.
func (m *Machine) Squid(config string) *Cmd {
	return m.Program("unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /dev/shm
		exec setpriv --reuid=bob --regid=bob --clear-groups --pdeathsig=KILL /usr/sbin/squid -N -d1 -f "$0"`, config)
}
