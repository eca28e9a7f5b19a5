package curate

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// IsPackageName reports whether an argument names a package, such as npm:notes, and not a file.
func IsPackageName(arg string) bool {
	prefix, _, found := strings.Cut(arg, ":")
	return found && slices.Contains([]launch.Registry{launch.NPM, launch.PyPI, launch.OCI}, launch.Registry(prefix))
}

// parsePackageName reads npm:PACKAGE[@VERSION], pypi:PACKAGE[==VERSION] or oci:IMAGE.
func parsePackageName(arg string) (codelock.Spec, error) {
	prefix, rest, _ := strings.Cut(arg, ":")
	spec := codelock.Spec{Ecosystem: manifest.Ecosystem(prefix), Name: rest}
	if spec.Ecosystem == manifest.OCI {
		if v := imageVersion(rest); v.Digest == "" && !strings.HasSuffix(rest, ":"+v.Version) {
			spec.Name += ":" + v.Version
		}
		return spec, nil
	}
	if name, version, found := strings.Cut(rest, "=="); found && spec.Ecosystem == manifest.PyPI {
		spec.Name, spec.Version = name, version
	} else if at := strings.LastIndex(rest, "@"); at > 0 {
		spec.Name, spec.Version = rest[:at], rest[at+1:]
	}
	if spec.Version == "latest" {
		spec.Version = ""
	}
	version := cmp.Or(spec.Version, "1.0.0")
	p := launch.Package{Registry: launch.Registry(prefix), Identifier: spec.Name, Version: version}
	if _, err := p.Spec(); err != nil {
		return spec, fmt.Errorf("%.200q is not a package's name with, at most, one exact version: "+
			"want a form such as npm:@acme/notes@1.4.0 or pypi:notes==1.4.0", arg)
	}
	return spec, nil
}

// published is what a package registry says about one version.
type published struct{ identifier, version, description, deprecated string }

func (k Locker) describe(ctx context.Context, spec codelock.Spec) (published, error) {
	if spec.Ecosystem == manifest.OCI {
		p, err := describeImage(ctx, spec)
		return p, verify.CodeProblem(err)
	}
	p, err := k.Store.Describe(ctx, spec)
	return published{p.Name, p.Version, p.Description, p.Deprecated}, verify.CodeProblem(err)
}

// A packageDocument is the server.json that is written for a package.
type packageDocument struct {
	Schema      string           `json:"$schema"`
	Name        manifest.Name    `json:"name"`
	Description string           `json:"description"`
	Version     string           `json:"version,omitempty"`
	Packages    [1]documentEntry `json:"packages"`
}

type documentEntry struct {
	Registry   manifest.Ecosystem `json:"registryType"`
	Identifier string             `json:"identifier"`
	Version    string             `json:"version,omitempty"`
	Transport  documentInput      `json:"transport"`
	Arguments  []documentInput    `json:"packageArguments,omitempty"`
	Variables  []documentInput    `json:"environmentVariables,omitempty"`
}

type documentInput struct {
	Type      string `json:"type,omitempty"`
	Name      string `json:"name,omitempty"`
	Value     string `json:"value,omitempty"`
	ValueHint string `json:"valueHint,omitempty"`
	Required  bool   `json:"isRequired,omitzero"`
	Secret    bool   `json:"isSecret,omitzero"`
	Repeated  bool   `json:"isRepeated,omitzero"`
}

// maxDescription is the limit of the server.json schema, in characters.
const maxDescription = 100

// at returns the document for one version of its package.
func (d packageDocument) at(p published) ([]byte, error) {
	description := []rune(strings.Join(strings.Fields(cmp.Or(p.description, "The MCP server "+string(d.Name))), " "))
	if len(description) > maxDescription {
		description = append(description[:maxDescription-3], []rune("...")...)
	}
	d.Description, d.Version = string(description), p.version
	entry := &d.Packages[0]
	entry.Identifier = p.identifier
	if entry.Registry != manifest.OCI {
		entry.Version = p.version
	}
	return json.Marshal(d, jsontext.AllowInvalidUTF8(true))
}

// A Declaration is what flags say about a package, in place of a server.json.
type Declaration struct {
	// Name replaces the name that is made from the package's.
	Name manifest.Name
	// Arguments go to the server on every machine.
	Arguments []string
	// UserArguments are those that each user gives, as NAME or NAME=EXAMPLE. The example is used for the capture.
	UserArguments []string
	Variables     []string
}

// IsZero reports whether no flag that needs a package's name was given. Variables also go with a server.json.
func (d Declaration) IsZero() bool { return d.Name == "" && len(d.Arguments)+len(d.UserArguments) == 0 }

// Entry asks a package's registry about it, and writes its server.json. It runs none of the package's code.
func (k Locker) Entry(ctx context.Context, arg string, declared Declaration) Entry {
	e := Entry{Label: arg, ByName: true}
	spec, err := parsePackageName(arg)
	var p published
	if err == nil {
		p, err = k.describe(ctx, spec)
	}
	if err != nil {
		e.Err = err
		return e
	}
	entry := documentEntry{Registry: spec.Ecosystem, Transport: documentInput{Type: "stdio"}}
	for _, value := range declared.Arguments {
		entry.Arguments = append(entry.Arguments, documentInput{Type: "positional", Value: value})
	}
	for i, argument := range declared.UserArguments {
		hint, example, required := strings.Cut(argument, "=")
		entry.Arguments = append(entry.Arguments, documentInput{
			Type: "positional", ValueHint: hint, Required: required, Repeated: i == len(declared.UserArguments)-1,
		})
		if required {
			e.Examples = append(e.Examples, example)
		}
	}
	for _, name := range declared.Variables {
		entry.Variables = append(entry.Variables, documentInput{Name: name, Secret: secret.IsName(name)})
	}
	d := packageDocument{Schema: manifest.ServerSchema, Name: declared.Name, Packages: [1]documentEntry{entry}}
	d.Name = cmp.Or(d.Name, serverName(spec.Ecosystem, p.identifier))
	e.Document, e.Err = d.at(p)
	if p.deprecated != "" {
		e.Status = statusDeprecated
	}
	return e
}

// serverName returns a name such as npm.acme/notes for @acme/notes. The name that a package claims for itself is not
// used, since any package can claim any name.
func serverName(ecosystem manifest.Ecosystem, identifier string) manifest.Name {
	if ecosystem == manifest.OCI {
		identifier = imageVersion(identifier).Name
	}
	owner, base := path.Split(strings.TrimPrefix(identifier, "@"))
	namespace := strings.Map(func(r rune) rune {
		switch {
		case r == '/' || r == '.':
			return '.'
		case unicode.IsLetter(r) || unicode.IsDigit(r):
			return r
		}
		return '-'
	}, path.Join(string(ecosystem), owner))
	return manifest.Name(namespace + "/" + base)
}

// Launch returns the launch for capturing a package that was given by name, with the examples as its last arguments.
func (e Entry) Launch(env []string) (lock.Launch, error) {
	d, err := launch.Parse(e.Document)
	if err != nil {
		return lock.Launch{}, err
	}
	l, err := verify.DeriveLaunch(d.WithoutOpenArguments(), lock.Launch{Env: env})
	l.Command = append(l.Command, e.Examples...)
	return l, err
}

// newest returns the confirmation for the newest version of a package that was imported by name. It never goes back to
// an older version.
func (k Locker) newest(ctx context.Context, c confirmation) (confirmation, error) {
	var d packageDocument
	if err := json.Unmarshal(c.Document, &d); err != nil {
		return c, err
	}
	entry := d.Packages[0]
	spec := codelock.Spec{Ecosystem: entry.Registry, Name: entry.Identifier}
	var err error
	if spec.Ecosystem == manifest.OCI {
		if spec.Name, err = newestImage(ctx, spec.Name); err != nil {
			return c, err
		}
	}
	p, err := k.describe(ctx, spec)
	if err != nil {
		return c, err
	}
	order, ordered := launch.Registry(entry.Registry).CompareVersions(p.version, d.Version)
	if ordered && order < 0 || p.version == d.Version && p.identifier == entry.Identifier {
		return c, nil
	}
	document, err := d.at(p)
	if err != nil {
		return c, err
	}
	return c.follow(document)
}

// Outdated says which of the servers have a newer version. It starts and changes nothing.
func (c *Curator) Outdated(ctx context.Context, names []manifest.Name) (results []Result) {
	for _, name := range names {
		last := c.Book.Servers[name.Lower()]
		r := Result{Name: string(name), Outcome: Unchanged}
		r.describe(last)
		confirmed, next := last.Confirmed, last.Confirmed
		var err error
		switch {
		case confirmed.ByName:
			next, err = c.Locker.newest(ctx, confirmed)
		case confirmed.Upstream != "":
			latest := Upstream{URL: confirmed.Upstream, Timeout: c.Capture.Timeout, Notice: c.Notice}.Latest(ctx, name)
			if err = latest.Err; err == nil {
				next, err = confirmed.follow(latest.Document)
			}
		default:
			r.Outcome, r.Reason = Skipped, "it was imported from a file, so no registry is asked for a newer version"
		}
		if err != nil {
			r = r.failed(err)
		} else if !confirmed.equal(next) && r.Outcome == Unchanged {
			newer := next.candidate()
			r.Outcome, r.Newest = Outdated, string(newer.Version)
			if len(newer.packages) > 0 {
				r.Newest = newer.packages[0].String()
			}
			r.Reason = "the newest is " + r.Newest
		}
		results = append(results, r)
	}
	return results
}
