package guard

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// hideExtensions removes from a request the client's extensions that the release does not cover. A server may change
// its definitions for a client that has an extension, and that would block the server for every client.
func (st *sessionState) hideExtensions(r *request) {
	if r.Method == mcp.MethodInitialize {
		if kept := st.coveredCapabilities(r.params["capabilities"]); kept != nil {
			r.Params = mcp.With(r.Params, kept, "capabilities")
		}
	}
	if kept := st.coveredCapabilities(r.meta[mcp.MetaCapabilities]); kept != nil {
		r.params["_meta"] = mcp.With(r.params["_meta"], kept, mcp.MetaCapabilities)
		r.Params = mcp.With(r.Params, r.params["_meta"], "_meta")
	}
}

// coveredCapabilities returns nil if there is nothing to remove.
func (st *sessionState) coveredCapabilities(capabilities jsontext.Value) jsontext.Value {
	if !bytes.Contains(capabilities, []byte("extensions")) {
		return nil
	}
	all := mcp.Parse(capabilities)
	declared := all.At("extensions")
	kept := slices.DeleteFunc(slices.Clone(declared), func(m mcp.Member) bool { return !st.coversExtension(m.Key) })
	switch len(kept) {
	case len(declared):
		return nil
	case 0:
		return all.Without("extensions").JSON()
	}
	return all.With("extensions", kept.JSON()).JSON()
}

func (st *sessionState) coversExtension(name string) bool {
	release := st.release()
	switch {
	case name == mcp.ExtensionApps:
		// A server declares this one to every client, so its greeting does not show that the tools were captured.
		return release.HasApps()
	case name == mcp.ExtensionTasks, len(st.pin.pin.Guard.Methods) > 0:
		return true
	}
	return slices.ContainsFunc(release.Manifest().Contents().Greetings, func(g manifest.Greeting) bool {
		return mcp.Parse([]byte(g.Capabilities)).At("extensions").Has(name)
	})
}
