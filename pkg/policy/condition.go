package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"

	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

// conditionCost bounds one evaluation to some milliseconds.
const conditionCost = 100_000

// A Condition is a CEL expression that a call must meet besides its constraints.
type Condition struct {
	text    string
	program cel.Program
	// uses lists the arguments that it reads as args.NAME.
	uses []string
}

var conditionEnv = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)), cel.Variable("now", cel.TimestampType),
		cel.CrossTypeNumericComparisons(true), cel.ParserExpressionSizeLimit(4096),
	}
	for _, name := range []string{"name", "principal", "tenant", "recipient", "state"} {
		options = append(options, cel.Variable(name, cel.StringType))
	}
	return cel.NewEnv(options...)
})

func readCondition(v strictyaml.Value) *Condition {
	text, ok := v.Text()
	if !ok {
		return nil
	}
	c, err := compileCondition(text)
	if err != nil {
		v.Errorf("%v", err)
	}
	return c
}

func compileCondition(text string) (*Condition, error) {
	env, err := conditionEnv()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Compile(text)
	if issues.Err() != nil {
		return nil, errors.New(strings.TrimSuffix(issues.Errors()[0].Message, " (in container '')"))
	}
	if kind := tree.OutputType(); kind != cel.BoolType && kind != cel.DynType {
		return nil, errors.New("a condition must be true or false, as in \"args.amount < 100\"")
	}
	c := &Condition{text: text}
	for _, e := range ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), ast.KindMatcher(ast.SelectKind)) {
		if field := e.AsSelect(); field.Operand().Kind() == ast.IdentKind && field.Operand().AsIdent() == "args" {
			c.uses = append(c.uses, field.FieldName())
		}
	}
	c.program, err = env.Program(tree, cel.CostLimit(conditionCost))
	return c, err
}

// check is unclear if the expression fails, as on a missing argument.
func (c *Condition) check(name string, args rawjson.Object, own standIns, m *Moment) (fit, error) {
	decoder := json.NewDecoder(bytes.NewReader(args.Value()))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		return unclear, err
	}
	result, _, err := c.program.Eval(map[string]any{
		"args": withNumbers(decoded), "now": m.Now, "name": name, "state": m.state.Name,
		"principal": strings.TrimPrefix(own.principal, "user:"), "tenant": own.tenant, "recipient": own.recipient,
	})
	switch {
	case err != nil:
		return unclear, err
	case result == types.True:
		return fits, nil
	case result == types.False:
		return misfits, nil
	}
	return unclear, errors.New("it is neither true nor false")
}

// withNumbers keeps integers exact wherever CEL can.
func withNumbers(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			value[key] = withNumbers(item)
		}
	case []any:
		for i, item := range value {
			value[i] = withNumbers(item)
		}
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n
		} else if n, err := strconv.ParseUint(value.String(), 10, 64); err == nil {
			return n
		}
		n, _ := value.Float64() // out of range it is infinite, which compares rightly
		return n
	}
	return value
}

// isNeverTrue reports whether the expression is false whatever the call.
func (c *Condition) isNeverTrue() bool {
	result, _, err := c.program.Eval(cel.NoVars())
	return err == nil && result == types.False
}
