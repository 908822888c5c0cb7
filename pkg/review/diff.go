package review

import (
	"bytes"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// Diff returns the proposals as a unified diff, for patch -p1 or git apply in the
// template's directory. It is empty if there is nothing to change.
func (r *Report) Diff() ([]byte, error) {
	if change := r.revision; len(change.Remove)+len(change.Unkeep)+len(change.Replace)+len(change.Add) == 0 {
		return nil, nil
	}
	t := r.review.template
	revised, err := t.Revise(r.revision)
	if err != nil {
		return nil, err
	}
	name := filepath.Base(t.Source.File)
	if strings.Contains(name, " ") {
		name += "\t" // which ends a name with spaces
	}
	_, patch, _ := bytes.Cut(diff.Diff("a/"+name, t.Source.Text, "b/"+name, revised), []byte("\n"))
	return patch, nil
}
