package state

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/papd/papd/pkg/activity"
)

const cursorFormat = 1

// A cursor is how far the log has been delivered to one receiver.
type cursor struct {
	Format    int               `json:"format"`
	Delivered activity.Position `json:"delivered"`
}

func cursorFile(receiver string) string { return "export-" + receiver + ".json" }

// PutCursor stores a receiver's position, which outlasts a reboot.
func (s *Store) PutCursor(receiver string, delivered activity.Position) error {
	return s.replace(cursorFile(receiver), cursor{cursorFormat, delivered})
}

// Cursor returns a receiver's position. For a new receiver, and with an error,
// that is the start of the log.
func (s *Store) Cursor(receiver string) (activity.Position, error) {
	var c cursor
	switch err := s.read(cursorFile(receiver), &c); {
	case errors.Is(err, fs.ErrNotExist):
		return activity.Position{}, nil
	case err != nil:
		return activity.Position{}, err
	case c.Format != cursorFormat:
		return activity.Position{}, fmt.Errorf("%s has format %d, and this papd reads format %d", s.path(cursorFile(receiver)), c.Format, cursorFormat)
	}
	return c.Delivered, nil
}
