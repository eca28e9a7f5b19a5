// Package auditlog turns a registry's ledger into records that an auditor can read, and checks such records offline.
//
// A [Record] is made from one ledger entry alone. So [Check] can prove the entry, make the record again, and see
// whether anyone has edited it. Proofs show that records are true, but not that an export has every record.
package auditlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// A Record is one decision.
type Record struct {
	Index  int64         `json:"index"`
	Time   time.Time     `json:"time"`
	Action ledger.Action `json:"action"`
	Actor  string        `json:"actor"`
	// Subject is the release, publisher, rule or key that the decision is about.
	Subject string `json:"subject"`
	// Name and Version are set for a release, and Digest for a release or a policy.
	Name    manifest.Name    `json:"name,omitempty"`
	Version manifest.Version `json:"version,omitempty"`
	Digest  string           `json:"digest,omitempty"`
	Reason  string           `json:"reason"`
	Details string           `json:"details"`
}

// A Line is a record with, if they were asked for, the signed status and the proof that its entry is in the ledger.
type Line struct {
	Record
	Status []byte        `json:"status,omitempty"`
	Proof  *ledger.Proof `json:"proof,omitempty"`
}

func newRecord(e ledger.Entry) Record {
	r := Record{Index: e.Index, Time: e.Time.UTC(), Action: e.Action, Actor: e.Actor, Reason: e.Reason}
	switch {
	case e.Release != nil:
		r.Subject, r.Digest = e.Release.Ref.String(), e.Release.Digest.String()
		r.Name, r.Version = e.Release.Name, e.Release.Version
	case e.Publisher != nil:
		p := e.Publisher
		r.Subject = string(p.ID)
		r.Details = fmt.Sprintf("%s, with the namespaces %v and the identities %v", p.State, p.Namespaces, p.Identities)
	case e.Rule != nil:
		r.Subject = e.Rule.String()
	case e.Key != nil:
		r.Subject = e.Key.String()
	case e.Policy != "":
		r.Subject, r.Digest = "the organisation's policy", manifest.Sum([]byte(e.Policy)).String()
		r.Details = e.Policy
	}
	switch {
	case e.Submission != nil:
		r.Details = fmt.Sprintf("signed by the publisher %s with %s", e.Submission.Publisher, e.Submission.Identity)
	case e.Waiver != nil:
		r.Details = fmt.Sprintf("waives %s on the definition %s", e.Waiver.Rule, e.Waiver.Definition)
	case !e.Approval.IsZero():
		r.Details = "countersigned in the bundle " + e.Approval.String()
	}
	return r
}

// A Filter chooses records. Its zero value chooses all.
type Filter struct {
	// Server's version may be empty.
	Server manifest.Ref
	// A record is chosen if it is neither before Since nor after Until.
	Since, Until time.Time
}

func (f Filter) matches(e ledger.Entry) bool {
	if e.Time.Before(f.Since) || !f.Until.IsZero() && e.Time.After(f.Until) {
		return false
	}
	if f.Server.Name == "" || e.Rule != nil && e.Rule.Kind != ledger.Protect && e.Rule.Covers(f.Server.Name) {
		return true
	}
	return e.Release != nil && e.Release.Name.Lower() == f.Server.Name.Lower() &&
		(f.Server.Version == "" || f.Server.Version == e.Release.Version)
}

// Export checks the entries against the signed status, and returns the records that the filter chooses.
func Export(anchor ledger.Anchor, signed []byte, entries [][]byte, f Filter, withProofs bool) ([]Line, error) {
	status, err := anchor.Current().OpenStatus(signed)
	if err != nil {
		return nil, err
	}
	var lines []Line
	var replay ledger.Replay
	entries = entries[:min(int64(len(entries)), status.Size)]
	for _, data := range entries {
		e, err := replay.Add(data)
		if err != nil {
			return nil, err
		}
		if f.matches(e) {
			lines = append(lines, Line{Record: newRecord(e)})
		}
	}
	if err := replay.Matches(status); err != nil || !withProofs {
		return lines, err
	}
	return lines, addProofs(lines, signed, entries)
}

func addProofs(lines []Line, signed []byte, entries [][]byte) error {
	var stored []tlog.Hash
	tree := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	for i, data := range entries {
		hashes, err := tlog.StoredHashes(int64(i), data, tree)
		if err != nil {
			return err
		}
		stored = append(stored, hashes...)
	}
	for i := range lines {
		line := &lines[i]
		path, err := tlog.ProveRecord(int64(len(entries)), line.Index, tree)
		if err != nil {
			return err
		}
		line.Status, line.Proof = signed, &ledger.Proof{Entry: entries[line.Index]}
		for _, hash := range path {
			line.Proof.Hashes = append(line.Proof.Hashes, manifest.Digest(hash))
		}
	}
	return nil
}

// A Summary says what [Check] has proven.
type Summary struct {
	Records int64 `json:"records"`
	// Status is the one that all records are proven against.
	Status ledger.Status `json:"status"`
}

// Check proves each line of an export with proofs, against one of the anchors.
func Check(export []byte, anchors []ledger.Anchor) (s Summary, _ error) {
	var number int
	var signed []byte
	last := int64(-1)
	for text := range bytes.Lines(strictjson.Text(export)) {
		number++
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		var line Line
		err := strictjson.Decode(text, &line)
		switch {
		case err != nil:
		case line.Proof == nil || line.Status == nil:
			err = errors.New("it has no proof; export the records with --proofs")
		case signed == nil:
			signed = line.Status
			s.Status, err = openStatus(signed, anchors)
		case line.Index <= last || !bytes.Equal(line.Status, signed):
			err = errors.New("it is repeated, out of order or from another export")
		}
		if err == nil {
			err = line.check(s.Status)
		}
		if err != nil {
			return Summary{}, fmt.Errorf("line %d: %w", number, err)
		}
		s.Records, last = s.Records+1, line.Index
	}
	if s.Records == 0 {
		return s, errors.New("it has no records, so it proves nothing")
	}
	return s, nil
}

func openStatus(signed []byte, anchors []ledger.Anchor) (ledger.Status, error) {
	claimed, err := ledger.ParseUnverifiedStatus(signed)
	if err != nil {
		return ledger.Status{}, err
	}
	i := slices.IndexFunc(anchors, func(a ledger.Anchor) bool { return a.Origin == claimed.Origin })
	if i < 0 {
		const format = "the registry %s is not trusted; name its trust.json with --trust"
		return ledger.Status{}, fmt.Errorf(format, claimed.Origin)
	}
	return anchors[i].OpenStatus(signed)
}

func (l Line) check(status ledger.Status) error {
	e, err := status.Entry(l.Index, *l.Proof)
	if err != nil {
		return err
	}
	l.Time = l.Time.UTC()
	if l.Record != newRecord(e) {
		return fmt.Errorf("it does not say what entry %d of the ledger says", l.Index)
	}
	return nil
}
