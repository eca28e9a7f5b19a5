package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/results"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

const varArgs, varStrings, varSecrets, varCopied = "args", "strings", "secrets", "copied"

// argumentVariables come from a call's arguments, so they are unknown while a listing is filtered.
var argumentVariables = []string{varArgs, varStrings, varSecrets, varCopied}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Variable(varArgs, cel.MapType(cel.StringType, cel.DynType)),
		cel.Variable(varStrings, cel.ListType(cel.StringType)),
		cel.Variable(varSecrets, cel.ListType(cel.StringType)),
		cel.Variable(varCopied, cel.ListType(cel.MapType(cel.StringType, cel.DynType))),
		cel.Variable("groups", cel.ListType(cel.StringType)),
		cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		stringFunction("host", cel.StringType, host), stringFunction("domain", cel.StringType, domain),
		stringFunction("isPrivate", cel.BoolType, isPrivate),
	}
	for _, name := range []string{"server", "tool", "prompt", "uri", "principal"} {
		options = append(options, cel.Variable(name, cel.StringType))
	}
	return cel.NewEnv(options...)
})

// stringFunction declares a CEL function that takes one string.
func stringFunction[T string | bool](name string, result *cel.Type, f func(string) (T, error)) cel.EnvOption {
	binding := cel.UnaryBinding(func(v ref.Val) ref.Val {
		text, ok := v.(types.String)
		if !ok {
			return types.MaybeNoSuchOverloadErr(v)
		}
		out, err := f(string(text))
		if err != nil {
			return types.NewErr("%s: %v", name, err)
		}
		return types.DefaultTypeAdapter.NativeToValue(out)
	})
	return cel.Function(name, cel.Overload(name+"_string", []*cel.Type{cel.StringType}, result, binding))
}

// A condition is a rule's "when". The zero value always holds.
type condition struct {
	program                     cel.Program
	readsArguments, readsCopied bool
	// groups takes the place of the program in an entry under "access". The principal must be in one of them.
	groups []string
	// withLimit makes the same program with another cost limit. It is nil if the policy has set the limit.
	withLimit func(cost uint64) (cel.Program, error)
}

// The default cost limit grows with large arguments, since merely reading a file in them would exceed it.
// It is defaultCost for each costStep bytes, from largeArguments on.
const largeArguments, costStep = 64 << 10, 16 << 10

// interruptEvery is the number of loop iterations between two checks of the time limit.
const interruptEvery = 16

// parseCondition takes a cost of 0 to mean the default limit.
func parseCondition(node *yaml.Node, cost uint64) (c condition, err error) {
	env, err := environment()
	if err != nil {
		return c, err
	}
	ast, issues := env.Compile(node.Value)
	if issues.Err() != nil {
		first, at := issues.Errors()[0], *node
		if node.Style&yaml.LiteralStyle != 0 {
			at.Line += max(first.Location.Line(), 1)
		}
		return c, yamlfile.Errorf(&at, "the condition is wrong: %.300s",
			strings.TrimSuffix(first.Message, " (in container '')"))
	}
	if t := ast.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return c, yamlfile.Errorf(node, "the condition must be true or false, and is of type %s", t)
	}
	for _, r := range ast.NativeRep().ReferenceMap() {
		c.readsArguments = c.readsArguments || slices.Contains(argumentVariables, r.Name)
		c.readsCopied = c.readsCopied || r.Name == varCopied
	}
	withLimit := func(cost uint64) (cel.Program, error) {
		return env.Program(ast, cel.CostLimit(cost), cel.InterruptCheckFrequency(interruptEvery),
			cel.EvalOptions(cel.OptOptimize, cel.OptPartialEval))
	}
	if cost == 0 && c.readsArguments {
		c.withLimit = withLimit
	}
	if c.program, err = withLimit(cmp.Or(cost, defaultCost)); err != nil {
		return c, yamlfile.Errorf(node, "the condition is wrong: %.300s", err)
	}
	return c, nil
}

func (c condition) holds(ctx context.Context, in input) (bool, error) {
	if c.groups != nil {
		return c.hasMember(in.principal)
	}
	if c.program == nil {
		return true, nil
	}
	if c.withLimit != nil && in.size >= largeArguments {
		var err error
		if c.program, err = c.withLimit(defaultCost * uint64(in.size/costStep)); err != nil {
			return false, err
		}
	}
	out, _, err := c.program.ContextEval(ctx, in.variables)
	if err != nil {
		return false, err
	}
	holds, ok := out.(types.Bool)
	if !ok {
		return false, errors.New("the condition is neither true nor false")
	}
	return bool(holds), nil
}

func (c condition) hasMember(p Principal) (bool, error) {
	if p.GroupsError != nil {
		return false, fmt.Errorf("the caller's groups are not known: %w", p.GroupsError)
	}
	return slices.ContainsFunc(c.groups, func(group string) bool { return slices.Contains(p.Groups, group) }), nil
}

// mayHold reports whether the condition could hold for some arguments.
func (c condition) mayHold(ctx context.Context, in input) bool {
	var unknown []*cel.AttributePatternType
	for _, name := range argumentVariables {
		unknown = append(unknown, cel.AttributePattern(name))
	}
	partial, err := cel.PartialVars(in.variables, unknown...)
	if err != nil {
		return true
	}
	out, _, _ := c.program.ContextEval(ctx, partial)
	return out != types.False
}

// An input holds the variables of one call. A variable that is a function is computed when a rule first reads it.
type input struct {
	variables map[string]any
	principal Principal
	// size is the length of the call's arguments.
	size int
}

func newInput(c Call) input {
	arguments := sync.OnceValues(func() (map[string]any, error) { return schema.ParseArguments(c.Arguments) })
	texts := sync.OnceValues(func() ([]string, error) {
		args, err := arguments()
		if c.Kind == manifest.KindResource {
			return decodedStrings([]any{c.Name, args}, len(c.Name)+len(c.Arguments))
		} else if err != nil {
			return nil, err
		}
		return decodedStrings(args, len(c.Arguments))
	})
	named := func(kind manifest.Kind) string {
		if c.Kind != kind {
			return ""
		}
		return c.Name
	}
	var groups any = c.Principal.Groups
	if c.Principal.GroupsError != nil {
		groups = types.NewErr("the caller's groups are not known: %v", c.Principal.GroupsError)
	}
	var id any = c.Principal.ID
	if c.Principal.unknown {
		id = types.NewErr("the caller is not known: %v", c.Principal.GroupsError)
	}
	return input{principal: c.Principal, size: len(c.Arguments), variables: map[string]any{
		"server": string(c.Server), "principal": id, "groups": groups,
		"tool": named(manifest.KindTool), "prompt": named(manifest.KindPrompt), "uri": named(manifest.KindResource),
		varArgs:    sync.OnceValue(func() ref.Val { return value(arguments()) }),
		varStrings: sync.OnceValue(func() ref.Val { return value(texts()) }),
		varSecrets: sync.OnceValue(func() ref.Val {
			all, err := texts()
			return value(results.SecretsIn(all, c.Secrets), err)
		}),
		varCopied: sync.OnceValue(func() ref.Val { return value(c.copiedVariable()) }),
	}}
}

func value[T any](v T, err error) ref.Val {
	if err != nil {
		return types.WrapErr(fmt.Errorf("the arguments: %w", err))
	}
	return caseAware{}.NativeToValue(v)
}

// caseAware converts a call's arguments for CEL. A server that ignores case reads "URL" as "url", so a condition that
// asks for a member fails if the object also has that name in another case.
type caseAware struct{}

func (a caseAware) NativeToValue(v any) ref.Val {
	switch v := v.(type) {
	case map[string]any:
		return &members{types.NewStringInterfaceMap(a, v), v}
	case []any:
		return types.NewDynamicList(a, v)
	}
	return types.DefaultTypeAdapter.NativeToValue(v)
}

type members struct {
	traits.Mapper
	object map[string]any
}

// checkCase returns an error value if a member's name differs from key only in case, and nil otherwise.
func (m *members) checkCase(key ref.Val) ref.Val {
	wanted, ok := key.(types.String)
	if !ok {
		return nil
	}
	for name := range m.object {
		if name != string(wanted) && strings.EqualFold(name, string(wanted)) {
			return types.NewErr("%.80q differs only in case from %.80q, which the rule reads", name, string(wanted))
		}
	}
	return nil
}

func (m *members) Find(key ref.Val) (ref.Val, bool) {
	if err := m.checkCase(key); err != nil {
		return err, true
	}
	return m.Mapper.Find(key)
}

func (m *members) Get(key ref.Val) ref.Val {
	if err := m.checkCase(key); err != nil {
		return err
	}
	return m.Mapper.Get(key)
}

func (m *members) Contains(key ref.Val) ref.Val {
	if err := m.checkCase(key); err != nil {
		return err
	}
	return m.Mapper.Contains(key)
}
