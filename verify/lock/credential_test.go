package lock

import "testing"

func TestAVariableIsACredentialUnlessItIsRecognisablyNot(t *testing.T) {
	folder := t.TempDir()
	for _, c := range []struct {
		name, value  string
		isCredential bool
	}{
		{"MEMORY_FILE_PATH", folder + "/new/memory.jsonl", false},
		{"STATE", folder, false},
		{"LOG_LEVEL", "warning", false},
		{"AWS_REGION", "eu-west-1", false},
		{"API_URL", "https://api.acme.example:8443/v1", false},
		{"MAX_RESULTS", "100000", false},
		{"ALLOWED_DIRS", "/srv/a,/srv/b", false},
		{"VERBOSE", "true", false},
		{"ACME_ACCESS", "swordfish", true},
		{"ACME_LOGIN", "correct horse battery staple", true},
		{"DATABASE_URL", "postgres://app@db/payroll", true},
		{"API_URL", "https://api.acme.example/?code=abc", true},
		{"HOOK_URL", "https://chat.acme.example/hooks/T0123456789abcdefgh", true},
		{"HOOK", "/services/T01/B02/abcdef", true},
		{"DOOR_PIN", "1234", true},
		{"GOOGLE_APPLICATION_CREDENTIALS", folder + "/account.json", true},
		{"SIGNING_KEY_FILE", folder + "/signing.pem", true},
	} {
		l := Launch{Command: []string{"server"}, Env: []string{c.name}}
		t.Setenv(c.name, c.value)
		if got := l.MayBeCredential(c.name, Environment{}); got != c.isCredential {
			t.Errorf("%s=%s counts as a credential: %t", c.name, c.value, got)
		}
	}
}
