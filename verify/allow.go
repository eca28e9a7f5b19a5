package verify

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const allowanceMediaType = "application/vnd.assay.allowed.v1+json"

// An allowance records that this user has allowed one whole pin, in one lockfile.
type allowance struct {
	MediaType string   `json:"mediaType"`
	Pin       lock.Pin `json:"pin"`
	// Manifest is kept to show what has changed when the pin does.
	Manifest []byte `json:"manifest"`
}

func (v *Verifier) allowancePath(pin lock.Pin) (string, error) {
	dir, err := files.LockfileFolder(filepath.Join(v.options.Home, "allowed"), pin.File)
	return filepath.Join(dir, files.Name("pin", pin.Name)), err
}

// allowed returns what this user last allowed under the pin's name in its lockfile, or nil.
func (v *Verifier) allowed(pin lock.Pin) (*allowance, error) {
	path, err := v.allowancePath(pin)
	var data []byte
	if err == nil {
		data, err = files.Read(path, files.MaxBytes)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// A damaged record allows nothing, and allowing the pin again mends it.
	var a allowance
	if valid := strictjson.Decode(data, &a) == nil && a.MediaType == allowanceMediaType; !valid {
		return nil, nil
	}
	return &a, nil
}

func (v *Verifier) allow(pin lock.Pin, m *manifest.Manifest) error {
	path, err := v.allowancePath(pin)
	if err != nil {
		return err
	}
	data, err := files.Encode(allowance{allowanceMediaType, pin, m.Bytes()})
	if err != nil {
		return err
	}
	return files.WritePrivate(path, data)
}

// checkAllowed returns nothing if this user has allowed the whole pin. Otherwise the first
// problem says so, and a second one says if the launch is what differs.
func (v *Verifier) checkAllowed(pin lock.Pin) []Problem {
	a, err := v.allowed(pin)
	switch {
	case err != nil:
		return []Problem{*asProblem(pin.Name, err)}
	case a == nil:
		return []Problem{*asProblem(pin.Name, problemf(NotAllowed, "you have not allowed this pin of %s, so nothing was started or contacted", pin.Name))}
	case a.Pin.Equal(pin):
		return nil
	}
	problems := []Problem{*asProblem(pin.Name, problemf(NotAllowed, "the pin of %s has changed since you allowed it, so nothing was started or contacted", pin.Name))}
	if !a.Pin.Launch.Equal(pin.Launch) {
		problems = append(problems, *asProblem(pin.Name, problemf(LaunchChanged, "the launch is now %s; you allowed %s", pin.Launch, a.Pin.Launch)))
	}
	return problems
}

// Target returns how to start or reach a checked release, with the placeholders filled.
// It fails with [NotAllowed] unless this user has allowed the whole pin, in that lockfile.
func (v *Verifier) Target(r *Release) (capture.Target, error) {
	if problems := v.checkAllowed(r.pin); len(problems) > 0 {
		return capture.Target{}, &problems[0]
	}
	return r.target()
}
