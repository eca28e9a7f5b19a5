package issuer

import "testing"

func TestNoLetterBecomesAnotherPersons(t *testing.T) {
	for name, want := range map[string]string{"Kim@Acme.example": "kim@acme.example", "\u212aim": "\u212aim", "K\u0130M": "k\u0130m"} {
		if got := LowerName(name); got != want {
			t.Errorf("%q becomes %q, want %q", name, got, want)
		}
	}
}
