package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/papd/papd/pkg/sandbox"
)

// nobody is the uid of root's tasks.
const nobody = "65534"

// invoker returns the person at the keyboard: the caller, or whoever ran sudo.
func invoker() (sandbox.User, error) {
	if uid := os.Getenv("SUDO_UID"); uid != "" && uid != "0" && os.Getuid() == 0 {
		who, err := lookUpUser(uid)
		if gid, gidErr := parseID(os.Getenv("SUDO_GID")); gidErr == nil && who.Home == "" {
			// A directory service's user is not in /etc/passwd.
			who.GID, who.Name = gid, cmp.Or(os.Getenv("SUDO_USER"), who.Name)
		}
		return who, err
	}
	who, err := lookUpUser(strconv.Itoa(os.Getuid()))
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
		return lookUpUser(named)
	case invoker.UID == 0 && !nested:
		return lookUpUser(nobody)
	default:
		return invoker, nil
	}
}

// lookUpUser finds a user by name or number. A number needs no account.
func lookUpUser(name string) (who sandbox.User, err error) {
	lookUp := user.Lookup
	number, notNumber := parseID(name)
	if notNumber == nil {
		lookUp = user.LookupId
	}
	account, err := lookUp(name)
	if err != nil && notNumber == nil {
		return sandbox.User{UID: number, GID: number, Name: name}, nil
	} else if err != nil {
		return who, err
	}

	uid, uidErr := parseID(account.Uid)
	gid, gidErr := parseID(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return who, fmt.Errorf("user %s: %w", name, err)
	}
	who = sandbox.User{UID: uid, GID: gid, Name: account.Username, Home: account.HomeDir}
	groups, _ := account.GroupIds() // without them the task only has less
	for _, group := range groups {
		if id, err := parseID(group); err == nil {
			who.Groups = append(who.Groups, id)
		}
	}
	return who, nil
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if id == 1<<32-1 {
		return 0, strconv.ErrRange // to the kernel this one means "don't change"
	}
	return uint32(id), err
}
