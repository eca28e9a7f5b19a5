package codelock

import (
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// CodeFolders returns the folders that a confined server must read to run a lock's code. The lock may be nil.
func (s *Store) CodeFolders(code *manifest.Code) []string {
	if code == nil || code.Ecosystem == manifest.OCI {
		return nil
	}
	return []string{s.Dir(code)}
}

// ForScripts returns a store whose install scripts may reach the server's hosts, and get none of its folders or
// credentials. If server is nil, they run unconfined.
func (s *Store) ForScripts(server *sandbox.Spec) *Store {
	with := *s
	if with.scripts = nil; server != nil {
		with.scripts = &sandbox.Spec{
			Permissions: manifest.Permissions{Hosts: server.Permissions.Hosts}, Optional: server.Optional,
		}
	}
	return &with
}

// scriptSandbox returns the sandbox for the scripts of the install in dir, or nil.
func (s *Store) scriptSandbox(dir string) *sandbox.Spec {
	if s.scripts == nil {
		return nil
	}
	spec := *s.scripts
	spec.Install = dir
	spec.OnDenial = func(d sandbox.Denial) { s.progress("during an install script, %s", d) }
	return &spec
}
