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
	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	webhookTimeout = 10 * time.Second
	webhookPoll    = time.Second
	// webhookLease keeps other replicas off an event that is being sent, and ends if this one dies.
	webhookLease = 3 * webhookTimeout
	maxBackoff   = time.Hour
	// maxAttempts comes to about three days.
	maxAttempts      = 84
	minWebhookSecret = 16
)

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
		return nil, refuse(Invalid, "webhook-url must start with http:// or https://")
	}
	if err != nil || len(key) < minWebhookSecret {
		return nil, refuse(Invalid, "a webhook needs a webhook-secret of at least %d bytes", minWebhookSecret)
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

// notify queues an event for the transaction's last entry. The row holds only the index, so
// a row from outside can at most repeat something true.
func (r *Registry) notify(ctx context.Context, w *journal.Write) (err error) {
	if r.options.Webhook.URL != "" {
		_, err = w.Exec(ctx, `INSERT INTO outbox (entry) VALUES ($1) ON CONFLICT DO NOTHING`, w.Next()-1)
	}
	return err
}

// deliver sends events until ctx ends: each at least once, and in no promised order.
func (r *Registry) deliver(ctx context.Context, key []byte) {
	for ctx.Err() == nil {
		err := r.deliverOne(ctx, key)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) && ctx.Err() == nil {
			r.log.Warn("webhook not delivered", "error", err)
		}
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(webhookPoll):
			}
		}
	}
}

func (r *Registry) deliverOne(ctx context.Context, key []byte) error {
	var index int64
	var attempts int
	if err := r.db.QueryRow(ctx, `
		UPDATE outbox SET attempts = attempts + 1, due = now() + $1 WHERE entry = (
			SELECT entry FROM outbox WHERE due <= now() ORDER BY due, entry LIMIT 1 FOR UPDATE SKIP LOCKED
		) RETURNING entry, attempts`, webhookLease).Scan(&index, &attempts); err != nil {
		return err
	}
	failure := r.send(ctx, key, index)
	if failure == nil || attempts >= maxAttempts {
		if failure != nil {
			r.log.Error("webhook given up", "entry", index, "error", failure)
		}
		_, err := r.db.Exec(ctx, `DELETE FROM outbox WHERE entry = $1`, index)
		return err
	}
	_, err := r.db.Exec(ctx, `UPDATE outbox SET due = now() + $2 WHERE entry = $1`, index, min(time.Second<<min(max(attempts-1, 0), 12), maxBackoff))
	return errors.Join(fmt.Errorf("entry %d, attempt %d: %w", index, attempts, failure), err)
}

var webhookClient = &http.Client{Timeout: webhookTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (r *Registry) send(ctx context.Context, key []byte, index int64) error {
	e, err := read(ctx, r, func(v *journal.View) (ledger.Entry, error) { return v.Entry(ctx, index) })
	if err != nil || eventTypes[e.Action] == "" {
		return err
	}
	body, err := json.Marshal(event{eventTypes[e.Action], e.Time, r.Anchor().Origin, e})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.options.Webhook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	id, now := fmt.Sprintf("entry-%d-%d", r.Anchor().Epoch, index), strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", now)
	req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	resp, err := webhookClient.Do(req)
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
