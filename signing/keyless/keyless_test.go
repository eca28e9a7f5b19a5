package keyless

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"
)

var testNetwork = Network{
	Client:         &http.Client{Transport: http.DefaultTransport},
	IsConfidential: func(u *url.URL) bool { return u.Hostname() == "127.0.0.1" },
}

func choose(members ...string) (*Services, error) {
	config := `{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
		"tsaConfig": {"selector": "ANY"}, "rekorTlogConfig": {"selector": "ANY"}, ` + strings.Join(members, ",") + "}"
	return Choose([]byte(config), nil, testNetwork, time.Now())
}

func service(kind, url string, version int) string {
	return fmt.Sprintf(`"%sUrls": [{"url": %q, "majorApiVersion": %d, "validFor": {"start": "2020-01-01T00:00:00Z"}}]`,
		kind, url, version)
}

const nowhere = "http://127.0.0.1:1"

func TestUnusableConfigurations(t *testing.T) {
	for want, members := range map[string][]string{
		"no certificate authority":    {service("tsa", nowhere, 1)},
		"needs a timestamp authority": {service("ca", nowhere, 1), service("rekorTlog", nowhere, 2)},
		"configuration's logs": {
			service("ca", nowhere, 1), service("tsa", nowhere, 1), service("rekorTlog", nowhere, 9),
		},
		"must be an https:// URL": {service("ca", "http://fulcio.invalid", 1), service("tsa", nowhere, 1)},
	} {
		if _, err := choose(members...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFulcioInTroubleIsNoRefusal(t *testing.T) {
	const token = "e30.eyJzdWIiOiJhIn0.e30"
	for status, want := range map[int]error{
		http.StatusServiceUnavailable: ErrUnreachable,
		http.StatusTooManyRequests:    ErrUnreachable,
		http.StatusUnauthorized:       ErrRefused,
	} {
		web := httptest.NewServer(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }),
		)
		s, err := choose(service("ca", web.URL, 1), service("tsa", web.URL, 1))
		if err == nil {
			_, err = s.Certify(t.Context(), token)
		}
		if web.Close(); !errors.Is(err, want) {
			t.Errorf("status %d: got %v, want %v", status, err, want)
		}
	}
}

func TestLoginOpensOnlyWebAddresses(t *testing.T) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(
			w,
			`{"issuer": "http://%[1]s", "authorization_endpoint": "file:///program", "token_endpoint": "http://%[1]s"}`,
			r.Host,
		)
	}))
	defer web.Close()
	s, err := choose(service("ca", web.URL, 1), service("tsa", web.URL, 1), service("oidc", web.URL, 1))
	if err == nil {
		_, err = s.Login(t.Context(), "sigstore", func(address string) { t.Fatalf("%s is opened", address) })
	}
	if err == nil || !strings.Contains(err.Error(), "must be an https:// URL") {
		t.Errorf("got %v", err)
	}
}
