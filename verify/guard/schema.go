package guard

import (
	"cmp"
	"fmt"
	"maps"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/telemetry"
	"github.com/go-json-experiment/json/jsontext"
)

// This file has the details of the pipeline's stage for schemas.

// checkSchema checks a tool's headers and arguments against its signed schema.
func (p *pipeline) checkSchema() error {
	r, tool, pin := p.request, p.call.Definition, &p.guard.state.pin
	if p.kind != manifest.KindTool {
		return nil
	}
	// In the gateway, the client may be stateless although the server is not.
	if p.caller.Stateless && r.header != nil || r.stateless() && p.session.server.remote != nil {
		header, err := mcp.ParamHeaders(r.header, tool.Raw, r.params["arguments"])
		if err != nil {
			return asFailure(err)
		}
		if r.stateless() {
			p.header = header
		}
	}
	compiled, err := p.guard.schemas.compile(tool, schema.Input)
	if err != nil {
		const text = "the tool's signed schema cannot be compiled, so no call can be checked: %v; " +
			"ask its publisher to mend it"
		return &failure{code: mcp.CodeRefused, text: fmt.Sprintf(text, err), data: reasonData("bad-schema")}
	}
	if err = compiled.CheckIn(r.Message, p.call.Arguments, pin.Guard.AllowUndeclared); err == nil {
		return nil
	}
	coerced := compiled.Coerce(p.call.Arguments)
	if coerced != nil && pin.Guard.CoerceArguments {
		if err = compiled.Check(coerced, pin.Guard.AllowUndeclared); err == nil {
			return p.useCoerced(coerced)
		}
		return p.schemaRefusal(compiled, coerced, err)
	}
	f := p.schemaRefusal(compiled, p.call.Arguments, err)
	if coerced != nil && compiled.Check(coerced, pin.Guard.AllowUndeclared) == nil {
		// The switch lifts no check, so the client may be told its name.
		f.text += "; send it without quotes, or ask the user to pin the server with --coerce-arguments"
		f.advice = "`" + telemetry.Command("pin", *pin) + " --coerce-arguments` converts such arguments"
	}
	return f
}

func (p *pipeline) schemaRefusal(compiled *schema.Schema, arguments []byte, err error) *failure {
	const logged = "the arguments do not fit the signed schema"
	f := &failure{code: mcp.CodeInvalidParams, text: logged + ": " + err.Error(), logged: logged, asToolResult: true}
	if pin := p.guard.state.pin; !pin.Guard.AllowUndeclared && compiled.Check(arguments, true) == nil {
		f.text += "; leave it out"
		f.advice = "`" + telemetry.Command("pin", pin) + " --allow-undeclared` allows undeclared arguments"
	}
	return f
}

// useCoerced gives the converted arguments to the later stages and to the server, so that all see the same values.
func (p *pipeline) useCoerced(arguments jsontext.Value) error {
	given := p.call.Arguments
	p.coerced, p.call.Arguments = arguments, arguments
	p.request.Params = mcp.With(p.request.Params, arguments, "arguments")
	if p.header == nil {
		return nil
	}
	// An argument that has become null or an object no longer has a header.
	before, beforeErr := mcp.ParamHeaders(nil, p.call.Definition.Raw, given)
	for name := range before {
		p.header.Del(name)
	}
	after, err := mcp.ParamHeaders(nil, p.call.Definition.Raw, arguments)
	maps.Copy(p.header, after)
	return asFailure(cmp.Or(beforeErr, err))
}

// A schemaCache compiles each schema of a signed tool at its first use. The zero value is empty.
type schemaCache struct {
	// compilers has a func() (*schema.Schema, error) for each schemaKey.
	compilers sync.Map
}

type schemaKey struct {
	tool manifest.Digest
	side schema.Side
}

func (c *schemaCache) compile(tool manifest.Definition, side schema.Side) (*schema.Schema, error) {
	key := schemaKey{tool.Digest, side}
	compile, ok := c.compilers.Load(key)
	if !ok {
		once := sync.OnceValues(func() (*schema.Schema, error) { return schema.CompileTool(tool, side) })
		compile, _ = c.compilers.LoadOrStore(key, once)
	}
	return compile.(func() (*schema.Schema, error))()
}
