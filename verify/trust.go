package verify

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
)

const (
	trustMediaType = "application/vnd.assay.client-trust.v1+json"
	defaultMaxAge  = 7 * 24 * time.Hour
)

// Trust says which registries and signers this user trusts. It never comes from a lockfile, and a registry's
// policy can only make it stricter.
type Trust struct {
	Registries []Registry `json:"registries"`
	// MaxAge bounds how long a status is relied on without a newer one. The default is 7 days.
	MaxAge Age `json:"max_age,omitzero"`
	// AllowUnsigned says whether unsigned pins pass. By default they do until a registry is trusted.
	AllowUnsigned *bool `json:"allow_unsigned,omitempty"`
	// OnChange is what a guard does about a changed definition, where the pin does not say.
	// In the machine-wide file it is the most lenient choice that a user or a pin may make.
	OnChange lock.OnChange `json:"on_change,omitempty"`
	// BoundLaunches refuses a pin whose command, arguments, variables or URL are not as its signed manifest declares.
	BoundLaunches bool `json:"bound_launches,omitzero"`
	// RequireConfined refuses a command that would run without permissions.
	RequireConfined bool `json:"require_confined,omitzero"`
	// AllowUnconfined lets a server with permissions run unconfined on a machine that cannot confine it.
	// AllowPinHosts lets a pin add hosts to a release's permissions. Unless they are set to true, neither is allowed.
	AllowUnconfined *bool `json:"allow_unconfined,omitempty"`
	AllowPinHosts   *bool `json:"allow_pin_hosts,omitempty"`
	// AllowUnlocked says whether a pin may set a release's code lock aside. By default it may not.
	AllowUnlocked *bool `json:"allow_unlocked,omitempty"`
	// RequireLocked refuses every command that does not run locked code.
	RequireLocked bool `json:"require_locked,omitzero"`
	// Sigstore is the instance that keyless publishers must use. Without it their releases are refused.
	// In the machine-wide file it replaces the user's choice.
	Sigstore *trustroot.Source `json:"sigstore,omitempty"`
	// LoginAllow lists the private addresses to which a server may send an OAuth login. A list in the machine-wide
	// file, even an empty one, is the most that a user may allow.
	LoginAllow []oauth.Allowance `json:"login_allow,omitzero"`
	// Admitted lists the releases that a platform has admitted to this machine, which is a container. The platform has
	// checked their images. It counts only in the machine-wide file.
	Admitted []manifest.Ref `json:"admitted,omitempty"`
	// Gateway says that this machine runs the organisation's gateway. It counts only in the machine-wide file.
	Gateway bool `json:"gateway,omitzero"`

	// managed means that the machine has a trust file, or that an organisation's policy applies. The user's settings
	// then cannot keep a registry from being asked for its status.
	managed bool
	// noGateway means that the machine has a trust file without Gateway.
	noGateway bool
	// registriesRequired means that the registries are those of the machine-wide file.
	registriesRequired bool
	// These mean that the machine or a policy refuses such pins, so the user cannot allow them.
	unsignedForbidden, unlockedForbidden bool
	// leastOnChange is the most lenient choice that a pin may make.
	leastOnChange lock.OnChange
	// selfService has the registries whose policy has [OrgPolicy.SelfService].
	selfService []ledger.Origin
}

// BelievesGateway reports whether an organisation's policy may read the names and groups of the callers of a gateway on
// this machine. On a managed machine that takes [Trust.Gateway]. Otherwise a user could start a gateway with an issuer
// of their own, and be in any group.
func (t Trust) BelievesGateway() bool { return !t.noGateway }

// A Registry is a trusted registry.
type Registry struct {
	ledger.Anchor
	// URL is its address, unless [Options.Registry] gives another. A URL in the machine-wide file replaces the user's,
	// and is always asked for the status.
	URL string `json:"url,omitempty"`
}

// Add trusts a registry, in place of an earlier anchor of the same origin.
func (t *Trust) Add(r Registry) error {
	i := slices.IndexFunc(t.Registries, func(old Registry) bool { return old.Origin == r.Origin })
	if i < 0 {
		t.Registries = append(t.Registries, r)
		return nil
	}
	if old := t.Registries[i]; r.Epoch < old.Epoch {
		return problemf(Rollback, "this trust.json is of epoch %d of %s, and epoch %d is trusted already",
			r.Epoch, r.Origin, old.Epoch)
	}
	if r.Precedes(t.Registries[i].Anchor) {
		return problemf(Rollback,
			"this trust.json is from before a rotation of the key of %s, and a later one is trusted already", r.Origin)
	}
	r.URL = cmp.Or(r.URL, t.Registries[i].URL)
	t.Registries[i] = r
	return nil
}

func (t Trust) registry(origin ledger.Origin) (Registry, error) {
	i := slices.IndexFunc(t.Registries, func(r Registry) bool { return r.Origin == origin })
	if i < 0 {
		return Registry{}, problemf(Unapproved,
			`the registry %s is not trusted here; get its trust.json from its operator, and run "assay trust add"`,
			origin)
	}
	return t.Registries[i], nil
}

func (t Trust) checkUnsigned(name manifest.Name) error {
	if t.unsignedForbidden {
		return problemf(Unapproved, "the pin of %s is unsigned, and your organisation allows only signed pins", name)
	}
	if t.BoundLaunches {
		return problemf(Unapproved,
			"the pin of %s is unsigned, and your trust settings allow only signed launches", name)
	}
	if !*t.AllowUnsigned {
		return problemf(Unapproved, `the pin of %s is unsigned, and your trust settings do not allow that; `+
			`to allow it, run "assay trust set --allow-unsigned"`, name)
	}
	return nil
}

// restrictedBy returns the stricter of t and machine for each setting, with the defaults filled in.
func (t Trust) restrictedBy(machine Trust) Trust {
	allow := len(t.Registries)+len(machine.Registries) == 0
	if t.AllowUnsigned != nil {
		allow = *t.AllowUnsigned
	}
	t.BoundLaunches = t.BoundLaunches || machine.BoundLaunches
	// An unsigned manifest could name any package, and so bind any launch.
	allow = allow && !isFalse(machine.AllowUnsigned) && !t.BoundLaunches
	t.AllowUnsigned = &allow
	t.unsignedForbidden = t.unsignedForbidden || isFalse(machine.AllowUnsigned)
	t.RequireLocked = t.RequireLocked || machine.RequireLocked
	if isFalse(machine.AllowUnlocked) {
		t.AllowUnlocked, t.unlockedForbidden = new(false), true
	}
	t.RequireConfined = t.RequireConfined || machine.RequireConfined
	if t.RequireConfined || isFalse(machine.AllowUnconfined) {
		t.AllowUnconfined = new(false)
	}
	if isFalse(machine.AllowPinHosts) {
		t.AllowPinHosts = new(false)
	}
	t.MaxAge = cmp.Or(t.MaxAge, Age(defaultMaxAge))
	t.MaxAge = min(t.MaxAge, cmp.Or(machine.MaxAge, t.MaxAge))
	t.OnChange = stricter(cmp.Or(t.OnChange, lock.Block), machine.OnChange)
	t.LoginAllow = slices.DeleteFunc(slices.Clone(t.LoginAllow), func(a oauth.Allowance) bool {
		return machine.LoginAllow != nil && !slices.ContainsFunc(machine.LoginAllow, a.Within)
	})
	t.leastOnChange = stricter(cmp.Or(t.leastOnChange, lock.ServeSigned), machine.OnChange)
	t.Sigstore = cmp.Or(machine.Sigstore, t.Sigstore)
	if len(machine.Registries) > 0 {
		required := slices.Clone(machine.Registries)
		for i, r := range required {
			own, _ := t.registry(r.Origin)
			required[i].URL = cmp.Or(r.URL, own.URL)
		}
		t.Registries, t.registriesRequired = required, true
	}
	t.managed = t.managed || machine.managed
	return t
}

// A setting that is left out is neither true nor false.
func isTrue(setting *bool) bool  { return setting != nil && *setting }
func isFalse(setting *bool) bool { return setting != nil && !*setting }

// stricter returns the stricter of two choices. It ignores b if that is not set.
func stricter(a, b lock.OnChange) lock.OnChange {
	if b == lock.Block || b == lock.Withhold && a == lock.ServeSigned {
		return b
	}
	return a
}

// Trust returns the trust that applies: the user's, restricted by the machine's, by [Options.MaxAge], and by the
// stored policies of the trusted registries.
func (v *Verifier) Trust() (Trust, error) {
	return withClient(v, "", func(c *registryClient) (Trust, error) { return c.trust, nil })
}

// configuredTrust is [Verifier.Trust] without the policies.
func (v *Verifier) configuredTrust() (Trust, error) {
	user, err := readTrust(v.trustPath())
	if err != nil {
		return Trust{}, err
	}
	machine, err := readTrust(v.machineTrust)
	if err != nil {
		return Trust{}, err
	}
	_, err = os.Stat(v.machineTrust)
	machine.managed = err == nil
	user.Admitted, user.Gateway = nil, false
	// A file that ASSAY_MACHINE_TRUST names is the user's own, and must not lift a requirement of locked code.
	if filepath.Dir(v.machineTrust) == systemFolder() {
		user.Admitted, user.noGateway = machine.Admitted, machine.managed && !machine.Gateway
	}
	return user.restrictedBy(machine).restrictedBy(Trust{MaxAge: v.options.MaxAge}), nil
}

// EditTrust changes the user's trust file, under a lock. If edit fails, nothing is written.
func (v *Verifier) EditTrust(edit func(*Trust) error) error {
	unlock, err := files.Lock(filepath.Join(v.options.Home, "trust.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	t, err := readTrust(v.trustPath())
	if err != nil {
		return err
	}
	if err := edit(&t); err != nil {
		return err
	}
	if err := t.check(); err != nil {
		return err
	}
	return files.WriteJSON(v.trustPath(), trustFile{trustMediaType, t})
}

// Encode returns the text of a trust file.
func (t Trust) Encode() ([]byte, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	return json.Marshal(trustFile{trustMediaType, t})
}

// TrustFileName is not trust.json, so that copying a registry's file into the folder replaces nothing.
const TrustFileName = "client-trust.json"

func (v *Verifier) trustPath() string { return filepath.Join(v.options.Home, TrustFileName) }

// machineTrustPath lets a variable name the file only on a machine that has none, so that no user can replace it.
func machineTrustPath() (string, error) {
	path, named := filepath.Join(systemFolder(), TrustFileName), os.Getenv("ASSAY_MACHINE_TRUST")
	if _, err := os.Lstat(path); named == "" || !errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	if _, err := os.Stat(named); err != nil {
		return "", fmt.Errorf("ASSAY_MACHINE_TRUST: %w", err)
	}
	return named, nil
}

type trustFile struct {
	MediaType string `json:"mediaType"`
	Trust
}

func readTrust(path string) (Trust, error) {
	data, err := files.Read(path, files.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return Trust{}, nil
	}
	if err != nil {
		return Trust{}, err
	}
	var file trustFile
	if err := cmp.Or(strictjson.Decode(strictjson.Text(data), &file), file.check()); err != nil {
		return Trust{}, fmt.Errorf("%s: %w", path, err)
	}
	if file.MediaType != trustMediaType {
		return Trust{}, fmt.Errorf("%s: not a trust file that this version can read: its mediaType is not %s",
			path, trustMediaType)
	}
	return file.Trust, nil
}

func (t *Trust) check() error {
	for _, r := range t.Registries {
		if err := r.Check(); err != nil {
			return err
		}
	}
	if t.Sigstore != nil {
		return t.Sigstore.Check()
	}
	return nil
}
