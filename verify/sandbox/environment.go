package sandbox

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
	"github.com/assay-mcp/assay/verify/secret"
)

// minReplacedBytes keeps a short credential from being replaced inside unrelated words.
const minReplacedBytes = 8

// An environment is a list of NAME=value pairs. The last one of a name counts.
type environment []string

func (e environment) get(name string) string {
	for _, pair := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (e environment) without(name string) environment {
	return slices.DeleteFunc(slices.Clone(e), func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
}

func (e environment) with(name, value string) environment {
	return append(e.without(name), name+"="+value)
}

// withhold returns a copy of cmd without the withheld variables, and reports those that had a value.
func withhold(cmd *exec.Cmd, spec *Spec) (*exec.Cmd, error) {
	env := environment(cmd.Environ())
	for _, name := range spec.Withheld {
		value := env.get(name)
		holdsValue := func(word string) bool { return len(value) >= minReplacedBytes && strings.Contains(word, value) }
		if slices.ContainsFunc(cmd.Args, holdsValue) {
			return nil, fmt.Errorf("its command needs %s, which its permissions do not give it; "+
				"pin it with --secret %[1]s=HOST, or with --env %[1]s for the real value", name)
		}
		if env = env.without(name); value != "" && spec.OnDenial != nil {
			spec.OnDenial(Denial{Kind: Credential, Target: name, Flag: "--env " + name})
		}
	}
	without := childCommand(cmd, cmd.Path, cmd.Args)
	without.Dir, without.Env = cmd.Dir, env
	return without, nil
}

// outsideVariables name things that a confined command cannot reach.
var outsideVariables = strings.Fields(`HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY DISPLAY WAYLAND_DISPLAY TMP TEMP NETRC
	XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR SSH_AUTH_SOCK DOCKER_HOST
	NODE_EXTRA_CA_CERTS SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT NPM_CONFIG_CAFILE
	NPM_CONFIG_CACHE NPM_CONFIG_USERCONFIG UV_CACHE_DIR UV_TOOL_DIR UV_CONFIG_FILE PIP_CONFIG_FILE`)

// The files with the authorities that a command trusts. Node reads its file at each start, so that one is kept short.
const (
	fullBundle = "certificates.pem"
	nodeBundle = "extra-certificates.pem"
)

// inside returns the arguments and the environment that the command gets, with placeholders for the credentials.
// The folders are as the command sees them.
func (b *box) inside(home, temp, bundles string) (args []string, env environment) {
	var pairs []string
	for name, placeholder := range b.proxy.Placeholders() {
		if value := strings.TrimSpace(b.env.get(name)); len(value) >= minReplacedBytes {
			pairs = append(pairs, value, placeholder)
		}
	}
	hide := strings.NewReplacer(pairs...).Replace
	for _, word := range b.cmd.Args {
		args = append(args, hide(word))
	}
	for _, pair := range b.env {
		name, value, _ := strings.Cut(pair, "=")
		// A URL may hold a login, such as that of a package mirror.
		hasLogin := len(secret.URLPasswords(value)) > 0 && !slices.Contains(b.spec.Permissions.Exposed, name)
		if !hasLogin && !slices.Contains(outsideVariables, strings.ToUpper(name)) {
			env = append(env, name+"="+hide(value))
		}
	}
	for name, placeholder := range b.proxy.Placeholders() {
		env = env.with(name, placeholder)
	}
	env = env.with("HOME", home).with("TMPDIR", temp).with("PYTHONDONTWRITEBYTECODE", "1")
	if len(b.spec.Permissions.Hosts) > 0 {
		for _, name := range append(egress.BundleVariables(), "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT") {
			env = env.with(name, filepath.Join(bundles, fullBundle))
		}
		env = env.with("NODE_EXTRA_CA_CERTS", filepath.Join(bundles, nodeBundle))
	}
	return args, env
}

// bundles returns the files of authorities by their names. They have the proxy's authority, and the user's own for
// the connections that the proxy does not read.
func (b *box) bundles() (map[string][]byte, error) {
	if len(b.spec.Permissions.Hosts) == 0 {
		return nil, nil
	}
	own, err := b.proxy.Authority()
	trusted := append(egress.SystemBundles(), egress.UserBundles(b.env.get)...)
	return map[string][]byte{
		fullBundle: slices.Concat(own, egress.Certificates(trusted...)),
		nodeBundle: slices.Concat(own, egress.Certificates(b.env.get("NODE_EXTRA_CA_CERTS"))),
	}, err
}
