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

// webhooks has the events that are not delivered yet. Each is tried for about three days.
var webhooks = queue{name: "webhook", maxBackoff: time.Hour, maxAttempts: 84}

var eventTypes = map[ledger.Action]string{
	ledger.PublisherRequest:  "review.needed",
	ledger.ReleaseSubmit:     "review.needed",
	ledger.ReleaseFlag:       "review.needed",
	ledger.ReleaseQuarantine: "release.quarantined",
	ledger.ReleaseRevoke:     "release.revoked",
	ledger.ReleaseReinstate:  "release.reinstated",
}

// A Webhook receives an event when something needs a review, and when a release is withdrawn or reinstated.
type Webhook struct {
	URL string
	// Secret is the key of the signature, as in Standard Webhooks: "whsec_" and base64, or else plain text.
	Secret string
}

// key checks the settings, and returns the signing key. It returns nil if there is no webhook.
func (h Webhook) key() (key []byte, err error) {
	if h.URL == "" {
		return nil, nil
	}
	if u, err := url.Parse(h.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, model.Errorf(model.Invalid, "webhook-url must start with http:// or https://")
	}
	key = []byte(h.Secret)
	if encoded, ok := strings.CutPrefix(h.Secret, "whsec_"); ok {
		key, err = base64.StdEncoding.DecodeString(encoded)
	}
	if err != nil || len(key) < minWebhookSecret {
		return nil, model.Errorf(model.Invalid,
			"a webhook needs a webhook-secret of at least %d bytes", minWebhookSecret)
	}
	return key, nil
}

// queueWebhook queues an event for the transaction's last entry.
func (r *Releases) queueWebhook(w *journal.Write) {
	if r.webhook {
		webhooks.add(w)
	}
}

type event struct {
	Type      string        `json:"type"`
	Timestamp time.Time     `json:"timestamp"`
	Origin    ledger.Origin `json:"origin"`
	Data      ledger.Entry  `json:"data"`
}

type webhookSender struct {
	url    string
	key    []byte
	anchor ledger.Anchor
}

func (s webhookSender) send(ctx context.Context, e ledger.Entry) error {
	if eventTypes[e.Action] == "" {
		return nil
	}
	body, err := json.Marshal(event{eventTypes[e.Action], e.Time, s.anchor.Origin, e})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	id, now := fmt.Sprintf("entry-%d-%d", s.anchor.Epoch, e.Index), strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, s.key)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", now)
	req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	resp, err := outbound.Client(webhookTimeout).Do(req)
	if err != nil {
		// The outer error repeats the URL, which is often a secret.
		return errors.Unwrap(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answers HTTP %d", resp.StatusCode)
	}
	return nil
}
