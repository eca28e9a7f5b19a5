package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

var errSilent = errors.New("the server is silent")

// list also asks for the lists that the greeting does not declare, since some clients do.
// They come last, so that a server that stumbles over one has given the others.
func (c *conn) list(greeting manifest.Greeting) (manifest.Listing, error) {
	all, err := newCollection(greeting, c.options.Limits)
	if err != nil {
		return manifest.Listing{}, err
	}
	var capabilities map[string]jsontext.Value
	if greeting.Capabilities != nil {
		if capabilities, err = mcp.Fields(greeting.Capabilities, "tools", "prompts", "resources"); err != nil {
			return manifest.Listing{}, fmt.Errorf("the server's capabilities: %w", err)
		}
	}
	for _, declared := range []bool{true, false} {
		for _, kind := range manifest.ListKinds() {
			// An expected list is asked for even if a caller says that it is user data.
			skip := slices.Contains(c.options.Dynamic, kind) && !slices.Contains(c.options.Expected, kind)
			if skip || mcp.IsSet(capabilities[mcp.Capability(kind)]) != declared {
				continue
			}
			if err := c.listKind(all, kind, declared); err != nil {
				return manifest.Listing{}, err
			}
		}
	}
	return all.listing, nil
}

func (c *conn) listKind(all *collection, kind manifest.Kind, declared bool) error {
	method := mcp.ListMethod(kind)
	if declared {
		c.outcomes.declared = append(c.outcomes.declared, kind)
	}
	result, err := c.firstPage(kind, declared)
	if result == nil {
		return err
	}
	c.outcomes.answered = append(c.outcomes.answered, kind)
	// Digests, since a cursor may be as long as a message.
	seen := map[manifest.Digest]bool{}
	for pages := 1; ; pages++ {
		items, cursor, err := mcp.ParsePage(kind, result, c.modern, c.options.Limits)
		if err != nil {
			return c.during(method, err)
		}
		// Before the items: in a loop those are duplicates, which is only the symptom.
		if cursor != nil {
			digest := manifest.Sum([]byte(*cursor))
			if seen[digest] {
				return c.during(method, fmt.Errorf("the server repeats the cursor %s, so its pages never end (max-pages)", c.quote(*cursor)))
			}
			seen[digest] = true
		}
		if err := all.add(kind, items); err != nil || cursor == nil {
			return c.during(method, err)
		}
		if pages >= c.options.MaxPages {
			return c.during(method, fmt.Errorf("the list has more than the limit of %d pages (max-pages)", c.options.MaxPages))
		}
		if result, err = call(c.ctx, c, method, c.params(c.modern, cursor)); err != nil {
			return err
		}
	}
}

// firstPage returns neither a result nor an error if the server has no such list.
func (c *conn) firstPage(kind manifest.Kind, declared bool) (jsontext.Value, error) {
	ctx := c.ctx
	if declared = declared || slices.Contains(c.options.Expected, kind); !declared {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.grace(), errSilent)
		defer cancel()
	}
	result, err := call(ctx, c, mcp.ListMethod(kind), c.params(c.modern, nil))
	switch {
	case hasCode(err, mcp.CodeMethodNotFound):
		return nil, nil
	case declared:
		return result, err
	case c.fragile && hasExited(err):
		c.exited = true
		return nil, nil
	case errors.Is(err, errSilent) && kind == manifest.KindTool:
		c.warn("the server declares no tools and does not answer " + mcp.ListMethod(kind) + ", so none are listed")
		return nil, nil
	case isRejected(err), errors.Is(err, errSilent), err == nil && lacksList(kind, result):
		return nil, nil
	}
	return result, err
}

func lacksList(kind manifest.Kind, result jsontext.Value) bool {
	f, err := mcp.ResultFields(result, kind.List(), "nextCursor")
	return result.Kind() != '{' || err == nil && f[kind.List()] == nil
}
