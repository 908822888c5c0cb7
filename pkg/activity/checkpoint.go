package activity

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A Checkpoint is the daemon's signed word on what the log held.
type Checkpoint struct {
	Records uint64    `json:"records"` // all that were ever written
	Root    tlog.Hash `json:"root"`
	Pruned  uint64    `json:"pruned"` // the oldest of them, which retention has removed
	Time    time.Time `json:"time"`
	Note    string    `json:"note"` // all this as signed text

	state  segmentState
	offset int64 // after the last record, in its segment
}

// A segmentState says what may follow a checkpoint.
type segmentState string

const (
	stateOpen      segmentState = "open"      // records that are not yet signed
	stateClosed    segmentState = "closed"    // nothing
	stateContinued segmentState = "continued" // a later segment with its own checkpoint
)

// checkpointText starts with the origin, size and root that transparency logs have.
const checkpointText = "%s\n%d\n%s\npapd.checkpoint/1 %s %s pruned %d offset %d\n"

func (c *Checkpoint) sign(key note.Signer) error {
	text := fmt.Sprintf(checkpointText, key.Name(), c.Records, c.Root, c.Time.UTC().Format(time.RFC3339Nano), c.state, c.Pruned, c.offset)
	signed, err := note.Sign(&note.Note{Text: text}, key)
	c.Note = string(signed)
	return err
}

var errOtherKey = errors.New("it is signed with another key")

// ParseCheckpoint reads a checkpoint's Note, as a person may have saved it, and
// checks that key signed it.
func ParseCheckpoint(text []byte, key Key) (c Checkpoint, err error) {
	for line := range strings.Lines(string(trim(text))) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "— ") && !strings.Contains(c.Note, "\n\n") {
			c.Note += "\n"
		}
		if line != "" {
			c.Note += line + "\n"
		}
	}
	opened, err := note.Open([]byte(c.Note), note.VerifierList(key.verifier))
	switch {
	case errors.As(err, new(*note.UnverifiedNoteError)):
		return c, errOtherKey
	case errors.As(err, new(*note.InvalidSignatureError)):
		return c, errors.New("it was changed after it was signed")
	case err != nil:
		return c, errors.New("it is not a checkpoint as papd log checkpoint prints one")
	}
	var origin, root, when string
	_, scanErr := fmt.Sscanf(opened.Text, checkpointText, &origin, &c.Records, &root, &when, &c.state, &c.Pruned, &c.offset)
	c.Root, err = tlog.ParseHash(root)
	if errors.Join(scanErr, err, c.Time.UnmarshalText([]byte(when))) != nil {
		return c, errors.New("it is in a format that this papd does not read")
	}
	return c, nil
}
