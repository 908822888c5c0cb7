package main

import (
	"cmp"
	"errors"
	"os"
	"strconv"

	"github.com/papd/papd/pkg/sandbox"
)

// nobody is the uid of root's tasks.
const nobody = "65534"

// invoker returns the person at the keyboard: the caller, or whoever ran sudo.
func invoker() (sandbox.User, error) {
	if uid := os.Getenv("SUDO_UID"); uid != "" && uid != "0" && os.Getuid() == 0 {
		who, err := sandbox.LookUpUser(uid)
		if gid, gidErr := sandbox.ParseID(os.Getenv("SUDO_GID")); gidErr == nil && who.Home == "" {
			// A directory service's user is not in /etc/passwd.
			who.GID, who.Name = gid, cmp.Or(os.Getenv("SUDO_USER"), who.Name)
		}
		return who, err
	}
	who, err := sandbox.LookUpUser(strconv.Itoa(os.Getuid()))
	who.GID, who.Home = uint32(os.Getgid()), cmp.Or(os.Getenv("HOME"), who.Home)
	return who, err
}

// taskUser returns who a task runs as: the one named, else the invoker, but
// never root unasked.
func taskUser(named string, invoker sandbox.User, nested bool) (sandbox.User, error) {
	switch {
	case named != "" && (os.Getuid() != 0 || nested):
		return invoker, errors.New("--user is for root alone")
	case named != "":
		return sandbox.LookUpUser(named)
	case invoker.UID == 0 && !nested:
		return sandbox.LookUpUser(nobody)
	default:
		return invoker, nil
	}
}
