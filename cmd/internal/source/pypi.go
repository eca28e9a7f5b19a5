package source

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/codelock"
)

type pythonPackage struct {
	codelock.Workspace
	lock *manifest.Code
	// wheel is the address of the archive, once it has been found.
	wheel *url.URL
}

// compile has uv look up the package alone.
func (p *pythonPackage) compile(ctx context.Context, args ...string) (string, error) {
	const list = "server.in"
	if err := os.WriteFile(filepath.Join(p.Dir, list), []byte(p.lock.Name+"=="+p.lock.Version), 0o600); err != nil {
		return "", err
	}
	args = append(args, list, "--no-deps", "--universal", "--no-header")
	if oldest := codelock.OldestPython(p.lock); oldest != "" {
		args = append(args, "--python-version", oldest)
	}
	return p.UV(ctx, "compile", args...)
}

func (p *pythonPackage) archive(ctx context.Context) ([]byte, error) {
	output, err := p.compile(ctx, "--format", "pylock.toml")
	if err != nil {
		return nil, err
	}
	if p.wheel, err = chooseWheel([]byte(output), p.lock.Root().Hashes); err != nil {
		return nil, err
	}
	if p.wheel.Scheme != "file" {
		return download(ctx, withIndexCredentials(p.wheel), "*/*", codediff.MaxArchiveBytes)
	}
	file := p.wheel.Path
	if runtime.GOOS == "windows" {
		file = strings.TrimPrefix(file, "/")
	}
	if file = filepath.FromSlash(file); !filepath.IsAbs(file) {
		file = filepath.Join(p.Dir, file)
	}
	return readArchiveFile(file)
}

// chooseWheel returns one of the locked wheels in a pylock.toml. It prefers one for all platforms and then one for
// Linux, so that two versions of a package can be compared.
func chooseWheel(pylock []byte, locked []manifest.Hash) (*url.URL, error) {
	var file struct {
		Packages []struct {
			Wheels []struct {
				URL, Path string
				Hashes    struct{ SHA256 string }
			}
		}
	}
	if err := toml.Unmarshal(pylock, &file); err != nil {
		return nil, fmt.Errorf("uv's answer is not a pylock.toml: %w", err)
	}
	var wheels []*url.URL
	for _, p := range file.Packages {
		for _, w := range p.Wheels {
			u, err := url.Parse(w.URL)
			if w.URL == "" {
				u = &url.URL{Scheme: "file", Path: w.Path}
			}
			// An index need not give hashes. The archive itself is checked later.
			sum := w.Hashes.SHA256
			if err == nil && (sum == "" || slices.Contains(locked, manifest.Hash("sha256:"+sum))) {
				wheels = append(wheels, u)
			}
		}
	}
	for _, suffix := range []string{"-any.whl", "_x86_64.whl", ""} {
		for _, u := range wheels {
			if strings.HasSuffix(u.Path, suffix) && (suffix != "_x86_64.whl" || strings.Contains(u.Path, "linux")) {
				return u, nil
			}
		}
	}
	return nil, errHashChanged
}

// withIndexCredentials adds the user name and password that uv's variables have for the same host. uv leaves them
// out of the addresses that it prints.
func withIndexCredentials(u *url.URL) *url.URL {
	for _, variable := range []string{"UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"} {
		for text := range strings.FieldsSeq(os.Getenv(variable)) {
			index, err := url.Parse(text)
			if err == nil && index.User != nil && index.Scheme == u.Scheme && index.Host == u.Host {
				signedIn := *u
				signedIn.User = index.User
				return &signedIn
			}
		}
	}
	return u
}

// provenance reads the wheel's provenance from its index, as PEP 740 describes.
func (p *pythonPackage) provenance(ctx context.Context) ([]byte, error) {
	if p.wheel == nil || p.wheel.Scheme == "file" {
		return nil, nil
	}
	output, err := p.compile(ctx, "--emit-index-annotation", "--no-annotate")
	if err != nil {
		return nil, err
	}
	_, address, fromIndex := strings.Cut(output, "# from ")
	if !fromIndex {
		return nil, nil
	}
	address, _, _ = strings.Cut(address, "\n")
	index, err := url.Parse(strings.TrimSpace(address))
	if err != nil {
		return nil, fmt.Errorf("%w: uv does not say which index has the package", errUnavailable)
	}
	page := index.JoinPath(p.lock.Name + "/")
	const accept = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
	data, err := download(ctx, withIndexCredentials(page), accept, maxMetadataBytes)
	if err != nil {
		return nil, err
	}
	link := provenanceLink(data, path.Base(p.wheel.Path))
	if link == "" {
		return nil, nil
	}
	target, err := page.Parse(link)
	if err != nil {
		return nil, fmt.Errorf("%w: the index has a malformed link to it", errUnavailable)
	}
	const provenanceType = "application/vnd.pypi.integrity.v1+json, application/json"
	if data, err = download(ctx, withIndexCredentials(target), provenanceType, maxMetadataBytes); err != nil {
		return nil, err
	}
	return pythonProvenance(data)
}

// provenanceLink returns "" if the project's page has no link for the file, or is not JSON.
func provenanceLink(page []byte, filename string) string {
	var project struct {
		Files []struct {
			Filename   string `json:"filename"`
			Provenance string `json:"provenance"`
		} `json:"files"`
	}
	_ = json.Unmarshal(page, &project)
	for _, file := range project.Files {
		if file.Filename == filename {
			return file.Provenance
		}
	}
	return ""
}

// pythonProvenance returns the first attestation of a provenance object, as a Sigstore bundle.
func pythonProvenance(data []byte) ([]byte, error) {
	var object struct {
		Bundles []struct {
			Attestations []struct {
				Material struct {
					Certificate []byte           `json:"certificate"`
					Entries     []jsontext.Value `json:"transparency_entries"`
				} `json:"verification_material"`
				Envelope struct {
					Statement []byte `json:"statement"`
					Signature []byte `json:"signature"`
				} `json:"envelope"`
			} `json:"attestations"`
		} `json:"attestation_bundles"`
	}
	if json.Unmarshal(data, &object) != nil || len(object.Bundles) == 0 || len(object.Bundles[0].Attestations) == 0 {
		return nil, fmt.Errorf("%w: the index's answer has no attestation", errUnavailable)
	}
	a := object.Bundles[0].Attestations[0]
	b := sigstoreBundle{MediaType: "application/vnd.dev.sigstore.bundle.v0.3+json"}
	b.Material.Certificate.Raw, b.Material.Entries = a.Material.Certificate, a.Material.Entries
	b.Envelope.Payload, b.Envelope.PayloadType = a.Envelope.Statement, "application/vnd.in-toto+json"
	b.Envelope.Signatures[0].Signature = a.Envelope.Signature
	return json.Marshal(b)
}

type sigstoreBundle struct {
	MediaType string `json:"mediaType"`
	Material  struct {
		Certificate struct {
			Raw []byte `json:"rawBytes"`
		} `json:"certificate"`
		Entries []jsontext.Value `json:"tlogEntries"`
	} `json:"verificationMaterial"`
	Envelope struct {
		Payload     []byte `json:"payload"`
		PayloadType string `json:"payloadType"`
		Signatures  [1]struct {
			Signature []byte `json:"sig"`
		} `json:"signatures"`
	} `json:"dsseEnvelope"`
}
