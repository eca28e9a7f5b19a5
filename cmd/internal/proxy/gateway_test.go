package proxy

import (
	"reflect"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/oauth"
)

func TestLoginCredentialsTakeTheFlagsOfLogin(t *testing.T) {
	got, err := parseLoginCredentials("\r\n com.acme/Mail --client-id=a --assume-pkce --scope read,send\r\n" +
		`crm --client-id b --client-secret -s3cret," --issuer https://crm.example --omit-resource`)
	want := map[manifest.Name]oauth.LoginOptions{
		"com.acme/mail": {ClientID: "a", AssumePKCE: true, Scopes: []string{"read", "send"}},
		"local/crm":     {ClientID: "b", ClientSecret: `-s3cret,"`, Issuer: "https://crm.example", OmitResource: true},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for text, want := range map[string]string{
		"crm=b https://crm.example s3cret":         "followed by some of",
		"crm --client-id b --secret=s3cret":        "followed by some of",
		"crm --client-id b s3cret":                 "followed by some of",
		"crm --assume-pkce CRM --omit-resource":    "name once",
		"crm --client-id b --client-secret s3cret": "--issuer",
	} {
		_, err := parseLoginCredentials(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
