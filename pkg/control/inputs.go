package control

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/strictyaml"
)

// An input is something that a task starts with, and its labels.
type input struct {
	name, evidence string
	labels         []string
	value          json.RawMessage // a stored result's
}

// classifyInputs finds the labels that a task must start with, or refuses it.
func (t *task) classifyInputs(who *caller, request *client.Dispatch) (inputs []input, err error) {
	if t.parent != nil && len(request.Inputs) > 0 {
		return nil, badRequest("a sub-task has its parent's inputs, and takes no other")
	}
	names := slices.Clip(request.Inputs)
	if request.Stdin != "" && t.template.Inputs != nil && t.parent == nil {
		names = append(names, request.Stdin)
	}
	if len(names) > maxLabels {
		return nil, overLimit("a task may have %d inputs", maxLabels)
	}
	for _, name := range names {
		in := input{name: name, evidence: "the template's inputs"}
		var known bool
		if id, isResult := strings.CutPrefix(name, "result:"); isResult {
			result, err := t.daemon.loadResult(id)
			if err != nil || !who.seesResult(result) {
				return nil, cmp.Or(err, errNoResult(id))
			} else if result.Tenant != t.template.Tenant {
				return nil, forbidden("%s is for the tenant %s, and this template is not", name, strictyaml.Quote(result.Tenant))
			}
			in.labels, in.value, in.evidence = result.Labels, result.Value, "stored by task "+result.Task
		} else if in.labels, known = t.template.Inputs.Classify(name); !known {
			return nil, forbidden("the input %s is of unknown provenance, and the template refuses such; see its key \"inputs\"", strictyaml.Quote(name))
		}
		for _, label := range in.labels {
			if !t.template.Ratchet.Knows(label) {
				return nil, forbidden("%s has the label %s, which no state of this template names", name, strictyaml.Quote(label))
			}
		}
		inputs = append(inputs, in)
	}
	return inputs, nil
}
