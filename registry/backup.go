package registry

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A backup is a tar file with these members, in this order, then the key files and "blobs/HEX".
// The index is not in it, since the ledger gives that. Nor are tokens: one that was revoked later would come back.
const (
	backupFormat  = "application/vnd.assay.backup.v1\n"
	formatMember  = "format"
	statusMember  = "status.json"
	entriesMember = "entries.jsonl"
	blobsFolder   = "blobs/"
	// maxMemberBytes has room for a log of several million entries.
	maxMemberBytes = 4 << 30
)

var backedUpFiles = []string{trustFile, keyFile, nextKeyFile, secretFile}

func writeMember(w *tar.Writer, name string, data []byte) error {
	if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

func writeLedger(w *tar.Writer, signed []byte, entries [][]byte) error {
	return cmp.Or(
		writeMember(w, formatMember, []byte(backupFormat)),
		writeMember(w, statusMember, signed),
		writeMember(w, entriesMember, append(bytes.Join(entries, []byte("\n")), '\n')))
}

// WriteLedger writes a backup of a ledger alone, which holds no secret, for [Recover] to go on from.
// The entries may go on past the status. It returns how many it has written.
func WriteLedger(to io.Writer, anchor ledger.Anchor, signed []byte, entries [][]byte) (int64, error) {
	status, err := anchor.OpenStatus(signed)
	if err == nil {
		entries = entries[:min(status.Size, int64(len(entries)))]
		_, err = journal.OpenCopy(anchor, signed, entries)
	}
	if err != nil {
		return 0, model.Errorf(model.Corrupt, "%v", err)
	}
	w := tar.NewWriter(to)
	return status.Size, cmp.Or(writeLedger(w, signed, entries), w.Close())
}

// Backup writes one snapshot of a registry, which may be running. It holds the registry's key.
func Backup(ctx context.Context, o Options, to io.Writer) (model.BackupSummary, error) {
	return maintainExisting(ctx, o, func(r *Registry) (saved model.BackupSummary, err error) {
		if err := cmp.Or(r.requireLedger(ctx), r.load(ctx, keyFile)); err != nil {
			return saved, err
		}
		w := tar.NewWriter(to)
		log, err := read(ctx, r, func(v *journal.View) (*journal.Copy, error) {
			entries, err := v.Entries(ctx, 0, int(v.Status.Size))
			if err != nil {
				return nil, err
			}
			log, err := journal.OpenCopy(r.Anchor(), v.Signed, entries)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", journal.ErrCorrupt, err)
			}
			return log, writeLedger(w, v.Signed, entries)
		})
		if err != nil {
			return saved, err
		}
		for _, name := range backedUpFiles {
			data, err := os.ReadFile(r.path(name))
			if err == nil {
				err = writeMember(w, name, data)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return saved, err
			}
		}
		saved, err = r.visitBlobs(ctx, log, func(digest manifest.Digest, data []byte) error { return writeMember(w, blobsFolder+digest.Hex(), data) })
		return saved, cmp.Or(err, w.Close())
	})
}

// visitBlobs reads each blob that the log leads to, once.
func (r *Registry) visitBlobs(ctx context.Context, log *journal.Copy, visit func(manifest.Digest, []byte) error) (model.BackupSummary, error) {
	saved, seen := model.BackupSummary{Entries: log.Status.Size}, map[manifest.Digest]bool{}
	for _, e := range log.Entries {
		var digests []manifest.Digest
		switch e.Action {
		case ledger.ReleaseSubmit:
			digests = append(digests, oci.EmptyConfig, e.Release.Digest, e.Submission.Artifact, e.Submission.Bundle)
		case ledger.ReleaseApprove:
			digests = append(digests, e.Approval)
		}
		for i := 0; i < len(digests); i++ {
			digest := digests[i]
			if seen[digest] {
				continue
			}
			seen[digest] = true
			data, err := r.blobs.Get(digest)
			if errors.Is(err, oci.ErrCorrupt) {
				saved.Missing = append(saved.Missing, digest)
				continue
			}
			if err == nil && digest == e.Approval {
				var approval ledger.Approval
				approval, err = r.Anchor().OpenApproval(data, e.Release.Digest)
				digests = append(digests, approval.ScanReport)
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return saved, err
			}
			if err := visit(digest, data); err != nil {
				return saved, err
			}
			saved.Blobs++
		}
	}
	return saved, nil
}

// noEOF turns the end of its input into an error. A tar reader takes the end of the file between
// two members for the end of the archive; through this, only the archive's two closing blocks end it.
type noEOF struct{ io.Reader }

func (r noEOF) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		return n, err
	case n > 0:
		return n, nil
	}
	return 0, io.ErrUnexpectedEOF
}

// unpack stores a backup's blobs, and returns its other members. No member's name becomes a path.
func (r *Registry) unpack(from io.Reader) (map[string][]byte, error) {
	members, archive := map[string][]byte{}, tar.NewReader(noEOF{from})
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && len(members) > 0 {
			return members, nil
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(archive, maxMemberBytes))
		}
		if len(members) == 0 && (err != nil || header.Name != formatMember || string(data) != backupFormat) {
			return nil, model.Errorf(model.Invalid, "not a whole backup that this version can read")
		}
		if err != nil {
			return nil, model.Errorf(model.Invalid, "not a whole backup: it is cut short or damaged (%v)", err)
		}
		if !strings.HasPrefix(header.Name, blobsFolder) {
			members[header.Name] = data
		} else if _, err := r.blobs.Put(data); err != nil {
			return nil, err
		}
	}
}

func openLog(anchor ledger.Anchor, members map[string][]byte) (*journal.Copy, error) {
	log, err := journal.OpenCopy(anchor, members[statusMember], bytes.Split(bytes.TrimSuffix(members[entriesMember], []byte("\n")), []byte("\n")))
	if err != nil {
		return nil, model.Errorf(model.Conflict, "the backup's ledger is not sound: %v", err)
	}
	return log, nil
}
