package keyless

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	callTimeout   = 30 * time.Second
	maxTokenBytes = 1 << 20
)

// ErrNoToken means that neither a CI job nor a login has given an identity.
var ErrNoToken = errors.New("no identity token to sign with")

// Ambient returns the CI job's token: the one in SIGSTORE_ID_TOKEN, where a GitLab job puts it,
// or one for this audience from GitHub Actions.
func Ambient(ctx context.Context, network Network, audience string) (string, error) {
	if token := strings.TrimSpace(os.Getenv("SIGSTORE_ID_TOKEN")); token != "" {
		return token, nil
	}
	address, secret := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL"), os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if address == "" || secret == "" {
		return "", ErrNoToken
	}
	if err := network.checkConfidential(address); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&audience="+url.QueryEscape(audience), "&")
	request.Header.Set("Authorization", "Bearer "+secret)
	client := *network.Client
	client.Transport = network.transport(ctx)
	answer, err := client.Do(request)
	if err != nil {
		return "", serviceError("no token from GitHub Actions", err)
	}
	defer answer.Body.Close()
	var body struct {
		Value string `json:"value"`
	}
	if answer.StatusCode != http.StatusOK || json.UnmarshalRead(io.LimitReader(answer.Body, maxTokenBytes), &body) != nil || body.Value == "" {
		return "", fmt.Errorf("%w: GitHub Actions answers with status %d, and without one", ErrNoToken, answer.StatusCode)
	}
	return body.Value, nil
}
