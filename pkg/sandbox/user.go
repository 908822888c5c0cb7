package sandbox

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
)

// LookUpUser finds a user by name or number. A number needs no account.
func LookUpUser(name string) (who User, err error) {
	lookUp := user.Lookup
	number, notNumber := ParseID(name)
	if notNumber == nil {
		lookUp = user.LookupId
	}
	account, err := lookUp(name)
	if err != nil && notNumber == nil {
		return User{UID: number, GID: number, Name: name}, nil
	} else if err != nil {
		return who, err
	}

	uid, uidErr := ParseID(account.Uid)
	gid, gidErr := ParseID(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return who, fmt.Errorf("user %s: %w", name, err)
	}
	who = User{UID: uid, GID: gid, Name: account.Username, Home: account.HomeDir}
	groups, _ := account.GroupIds() // without them the task only has less
	for _, group := range groups {
		if id, err := ParseID(group); err == nil {
			who.Groups = append(who.Groups, id)
		}
	}
	return who, nil
}

// ParseID reads a uid or a gid.
func ParseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if id == 1<<32-1 {
		return 0, strconv.ErrRange // to the kernel this one means "don't change"
	}
	return uint32(id), err
}
