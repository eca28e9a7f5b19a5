package registry

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	webhookTimeout   = 10 * time.Second
	minWebhookSecret = 16
)

// webhooks are tried for about three days.
var webhooks = queue{name: "webhook", maxBackoff: time.Hour, maxAttempts: 84}

// A Webhook is where the registry tells of what needs a review, and of withdrawals.
type Webhook struct {
	URL string
	// Secret keys the signature, as in Standard Webhooks: "whsec_" and base64, or else plain text.
	Secret string
}

func (h Webhook) key() ([]byte, error) {
	key := []byte(h.Secret)
	var err error
	if encoded, ok := strings.CutPrefix(h.Secret, "whsec_"); ok {
		key, err = base64.StdEncoding.DecodeString(encoded)
	}
	if u, bad := url.Parse(h.URL); bad != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, model.Errorf(model.Invalid, "webhook-url must start with http:// or https://")
	}
	if err != nil || len(key) < minWebhookSecret {
		return nil, model.Errorf(model.Invalid, "a webhook needs a webhook-secret of at least %d bytes", minWebhookSecret)
	}
	return key, nil
}

type event struct {
	Type      string        `json:"type"`
	Timestamp time.Time     `json:"timestamp"`
	Origin    ledger.Origin `json:"origin"`
	Data      ledger.Entry  `json:"data"`
}

var eventTypes = map[ledger.Action]string{
	ledger.PublisherRequest:  "review.needed",
	ledger.ReleaseSubmit:     "review.needed",
	ledger.ReleaseFlag:       "review.needed",
	ledger.ReleaseQuarantine: "release.quarantined",
	ledger.ReleaseRevoke:     "release.revoked",
	ledger.ReleaseReinstate:  "release.reinstated",
}

// notify queues an event for the transaction's last entry.
func (r *Registry) notify(ctx context.Context, w *journal.Write) error {
	if r.options.Webhook.URL == "" {
		return nil
	}
	return webhooks.add(ctx, w)
}

func (r *Registry) send(ctx context.Context, key []byte, e ledger.Entry) error {
	if eventTypes[e.Action] == "" {
		return nil
	}
	body, err := json.Marshal(event{eventTypes[e.Action], e.Time, r.Anchor().Origin, e})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.options.Webhook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	id, now := fmt.Sprintf("entry-%d-%d", r.Anchor().Epoch, e.Index), strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", now)
	req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	resp, err := outbound.Client(webhookTimeout).Do(req)
	if err != nil {
		// The wrapper repeats the URL, which is often a secret.
		return errors.Unwrap(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answers HTTP %d", resp.StatusCode)
	}
	return nil
}
