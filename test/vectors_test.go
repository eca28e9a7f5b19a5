package test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gowebpki/jcs"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// This file is a second verifier, written from docs/ with none of Assay's packages.

type envelope struct {
	PayloadType string
	Payload     []byte
	Signatures  []struct{ Sig []byte }
}

type vectors struct{ *testing.T }

func (v vectors) read(name string) []byte {
	data, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "vectors", name))
	if err != nil {
		v.Fatal(err)
	}
	return data
}

func decode[T any](t testing.TB, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %.500s", err, data)
	}
	return value
}

func (v vectors) equal(what, got, want string) {
	v.Helper()
	if got != want {
		v.Errorf("%s: got %s, want %s", what, got, want)
	}
}

func (v vectors) signed(what string, der, message, signature []byte) {
	key, err := x509.ParsePKIXPublicKey(der)
	if sum := sha256.Sum256(message); err != nil || !ecdsa.VerifyASN1(key.(*ecdsa.PublicKey), sum[:], signature) {
		v.Errorf("%s: the signature does not verify (%v)", what, err)
	}
}

func (v vectors) open(e envelope, der []byte, payloadType string) []byte {
	v.signed(payloadType, der,
		fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(payloadType), payloadType, len(e.Payload), e.Payload),
		e.Signatures[0].Sig)
	return e.Payload
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func treeHash(entries [][]byte) []byte {
	if len(entries) == 1 {
		sum := sha256.Sum256(slices.Concat([]byte{0}, entries[0]))
		return sum[:]
	}
	split := 1 << (bits.Len(uint(len(entries)-1)) - 1)
	sum := sha256.Sum256(slices.Concat([]byte{1}, treeHash(entries[:split]), treeHash(entries[split:])))
	return sum[:]
}

func TestVectorsByASecondVerifier(t *testing.T) {
	v := vectors{t}
	type identity struct{ PublicKey []byte }
	registryKey := decode[struct{ Keys []identity }](t, v.read("trust.json")).Keys[0].PublicKey
	contains(t, string(v.read("README.md")), digest(v.read("trust.json")))
	entries := bytes.Split(bytes.TrimSuffix(v.read("entries.jsonl"), []byte("\n")), []byte("\n"))
	root := func(from, to int) string { return fmt.Sprintf("sha256:%x", treeHash(entries[from:to])) }

	update := decode[struct {
		Status      envelope
		Consistency []string
		Withdrawn   []byte
	}](t, v.read("update-7.json"))
	status := decode[struct{ Root, Withdrawn string }](t,
		v.open(update.Status, registryKey, "application/vnd.assay.status.v1+json"))
	earlier := decode[struct{ Status envelope }](t, v.read("update-4.json")).Status
	v.equal(
		"root of 4",
		decode[struct{ Root string }](t, v.open(earlier, registryKey, "application/vnd.assay.status.v1+json")).Root,
		root(0, 4),
	)
	v.equal("root of 7", status.Root, root(0, 7))
	v.equal("consistency", fmt.Sprint(update.Consistency), fmt.Sprint([]string{root(4, 7)}))
	v.equal("inclusion", fmt.Sprint(decode[struct{ Hashes []string }](t, v.read("proof-3.json")).Hashes),
		fmt.Sprint([]string{root(2, 3), root(0, 2), root(4, 7)}))
	v.equal("withdrawn", digest(update.Withdrawn), status.Withdrawn)

	for lockfile, revoked := range map[string]bool{"mcp-tools.lock": false, "revoked.lock": true} {
		pin := decode[struct {
			Servers []struct {
				Digest      string
				Signer      struct{ Identity identity }
				Definitions []struct{ Digest string }
			}
		}](t, v.read(lockfile)).Servers[0]
		part := func(name string) []byte { return v.read(lockfile + ".d/" + name + "@com.acme+notes.json") }
		v.equal("release", digest(part("manifest")), pin.Digest)
		v.signed(
			"publisher",
			pin.Signer.Identity.PublicKey,
			part("manifest"),
			decode[struct{ MessageSignature struct{ Signature []byte } }](t,
				part("publisher")).MessageSignature.Signature,
		)

		statement := v.open(decode[struct{ DSSEEnvelope envelope }](t, part("approval")).DSSEEnvelope, registryKey,
			"application/vnd.in-toto+json")
		approval := decode[struct {
			Predicate struct {
				Digest, Bundle string
				Entry          int
			}
		}](t, statement).Predicate
		v.equal("approved release", approval.Digest, pin.Digest)
		v.equal("approved bundle", approval.Bundle, digest(part("publisher")))
		v.equal("logged approval", decode[struct{ Approval string }](t, entries[approval.Entry]).Approval,
			digest(part("approval")))
		v.equal("revoked", fmt.Sprint(bytes.Contains(update.Withdrawn, []byte(pin.Digest))), fmt.Sprint(revoked))

		m := decode[struct{ Greetings, Tools, Resources []json.RawMessage }](t, part("manifest"))
		for i, raw := range slices.Concat(m.Greetings, m.Tools, m.Resources) {
			canonical, err := jcs.Transform(raw)
			if err != nil {
				t.Fatal(err)
			}
			v.equal("definition", digest(canonical), pin.Definitions[i].Digest)
			if i == len(m.Greetings) {
				contains(t, string(v.read("README.md")), string(canonical))
			}
		}
	}
}
