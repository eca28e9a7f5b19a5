package auditlog

import (
	"strings"
	"testing"
)

func TestCellsStayText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1",
		"a;=1": "a;'=1", `a; "=1`: `a;' "=1`, "a-b; c": "a-b; c", "oidc:ada@acme.example": "oidc:ada@acme.example",
	} {
		if got := asText(cell); got != want {
			t.Errorf("%q becomes %q, want %q", cell, got, want)
		}
	}
	for _, cell := range []string{"\t=1", "\r=1", " =1", "a\n=1"} {
		if got := asText(cell); strings.ContainsAny(got, "\t\r\n") || strings.TrimSpace(got)[0] == '=' {
			t.Errorf("%q becomes %q", cell, got)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add([]byte(`{"index":0,"status":"e30=","proof":{"entry":"e30=","hashes":[]}}`))
	f.Fuzz(func(t *testing.T, export []byte) {
		if _, err := Check(export, nil); err == nil {
			t.Error("an export passes without a trusted registry")
		}
	})
}
