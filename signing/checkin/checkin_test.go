package checkin

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const origin = "mcp.acme.example"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func server(n int) Server {
	ref := manifest.Ref{Name: "com.acme/notes", Version: manifest.Version(strconv.Itoa(n))}
	return Server{Release: ledger.Release{Ref: ref, Digest: manifest.Sum([]byte(ref.Version))}, State: OK}
}

func TestOpenRefuses(t *testing.T) {
	key := must(signing.GenerateKey())
	sign := func(r Report) Signed { return must(r.Sign(key)) }
	otherKey := sign(Report{Origin: origin})
	otherKey.Key = must(signing.GenerateKey()).Identity()
	crowded := server(1)
	crowded.Credentials = make([]Text, MaxCredentials+1)
	for want, signed := range map[string]Signed{
		"another identity":       otherKey,
		"meant for the registry": sign(Report{Origin: "other"}),
		"control character":      sign(Report{Origin: origin, Machine: Machine{User: "a\x00"}}),
		"twice":                  sign(Report{Origin: origin, Servers: []Server{server(1), server(1)}}),
		"64 credentials":         sign(Report{Origin: origin, Servers: []Server{crowded}}),
		"not an envelope":        {key.Identity(), must(key.Seal("other", []byte("{}")))},
		"larger than":            {key.Identity(), must(key.Seal(payloadType, make([]byte, MaxBytes+1)))},
	} {
		if _, err := signed.Open(origin); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLargeReportLosesCallersBeforeServers(t *testing.T) {
	r := Report{Origin: origin}
	for i := range 20 {
		s := server(i)
		s.Callers = slices.Repeat([]Text{NewText(strings.Repeat("x", 300))}, MaxCallers)
		r.Servers = append(r.Servers, s)
	}
	got := must(must(r.Sign(must(signing.GenerateKey()))).Open(origin))
	if !got.Truncated || len(got.Servers) != 20 || len(got.Servers[0].Callers) != MaxCallers/8 {
		t.Errorf("got %d servers with %d callers", len(got.Servers), len(got.Servers[0].Callers))
	}
}

func FuzzOpen(f *testing.F) {
	key := must(signing.GenerateKey())
	f.Add(must(json.Marshal(Report{Origin: origin, Servers: []Server{server(1)}})))
	f.Fuzz(func(t *testing.T, payload []byte) {
		got, err := Signed{key.Identity(), must(key.Seal(payloadType, payload))}.Open(origin)
		if err != nil {
			return
		}
		if _, err := must(got.Sign(key)).Open(origin); err != nil {
			t.Errorf("an accepted report is refused after signing it again: %v", err)
		}
	})
}
