package policy

import (
	"path"
	"strings"

	"github.com/papd/papd/pkg/strictyaml"
)

// Inputs says how what a task is started with is classified.
type Inputs struct {
	// Unknown are the labels of an input that no path covers. With none, it is refused.
	Unknown []string
	Paths   []InputPath
}

// An InputPath gives the labels of a file, or of all in a directory.
type InputPath struct {
	Path   string
	Labels []string
}

func (p *parser) inputs(v strictyaml.Value) *Inputs {
	if !v.Present() {
		return nil
	}
	in, f := &Inputs{}, v.Fields("unknown", "paths")
	if !f["unknown"].IsScalar() {
		in.Unknown = p.labels(f["unknown"])
	} else if text, _ := f["unknown"].Text(); !strings.EqualFold(text, "refuse") {
		in.Unknown = p.labels(f["unknown"])
	}
	for _, e := range f["paths"].Entries() {
		if !path.IsAbs(e.Name) || !isPlainPath(e.Name) {
			e.Key.Errorf("%s is not an absolute path with no \"..\"", strictyaml.Quote(e.Name))
		}
		in.Paths = append(in.Paths, InputPath{path.Clean(e.Name), p.labels(e.Value)})
	}
	return in
}

// Classify returns the labels of an input, given as a path with no links, or
// false if the template refuses it.
func (in *Inputs) Classify(input string) (labels []string, ok bool) {
	if in == nil {
		return nil, false
	}
	for _, known := range in.Paths {
		if path.IsAbs(input) && isPlainPath(input) && isUnder(input, known.Path) {
			labels, ok = append(labels, known.Labels...), true
		}
	}
	if ok {
		return labels, true
	}
	return in.Unknown, len(in.Unknown) > 0
}
