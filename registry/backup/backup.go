// Package backup reads and writes a registry's backup file.
//
// A backup is a tar file with these members, in this order:
//
//	format         the media type, application/vnd.assay.backup.v1, and a newline
//	status.json    the signed status
//	entries.jsonl  the ledger's entries, one on each line
//	FILE...        trust.json, the keys and the token secret from the data folder
//	tables/...     the check-ins and the requests for servers, as JSON arrays of rows
//	blobs/HEX...   each blob that the ledger refers to, named by its SHA-256
//
// A backup of the ledger alone has only the first three, and so holds no secret. No backup has the database's index,
// which is rebuilt from the ledger. No backup has tokens, because one that was revoked later would work again.
//
// Package registry takes and restores backups with this package. The Go names here are not supported API.
package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// KeyFile is the name of the registry's signing key, in a backup and in the data folder.
const KeyFile = "registry.key"

const (
	format        = "application/vnd.assay.backup.v1\n"
	formatMember  = "format"
	statusMember  = "status.json"
	entriesMember = "entries.jsonl"
	blobsFolder   = "blobs/"
	// maxMemberBytes is enough for a ledger of several million entries.
	maxMemberBytes = 4 << 30
)

// A Writer writes the members of one backup.
type Writer struct{ archive *tar.Writer }

// NewWriter begins a backup with a signed status and the entries that it covers.
func NewWriter(to io.Writer, signed []byte, entries [][]byte) (Writer, error) {
	w := Writer{tar.NewWriter(to)}
	return w, cmp.Or(
		w.AddFile(formatMember, []byte(format)),
		w.AddFile(statusMember, signed),
		w.AddFile(entriesMember, append(bytes.Join(entries, []byte("\n")), '\n')))
}

// AddFile writes one member.
func (w Writer) AddFile(name string, data []byte) error {
	if err := w.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.archive.Write(data)
	return err
}

// AddBlob writes one blob.
func (w Writer) AddBlob(digest manifest.Digest, data []byte) error {
	return w.AddFile(blobsFolder+digest.Hex(), data)
}

// Close writes the end of the backup, without which [Read] refuses it.
func (w Writer) Close() error { return w.archive.Close() }

// WriteLedger checks a ledger against its signed status, and writes a backup of it alone.
// It leaves out the entries that come after the status, and returns how many it has written.
func WriteLedger(to io.Writer, anchor ledger.Anchor, signed []byte, entries [][]byte) (int64, error) {
	status, err := anchor.OpenStatus(signed)
	if err == nil {
		entries = entries[:min(status.Size, int64(len(entries)))]
		_, err = journal.OpenCopy(anchor, signed, entries)
	}
	if err != nil {
		return 0, model.Errorf(model.Corrupt, "%v", err)
	}
	w, err := NewWriter(to, signed, entries)
	return status.Size, cmp.Or(err, w.Close())
}

// Files has a backup's members by name, except its blobs.
type Files map[string][]byte

// Read passes each blob of a backup to put, and returns the other members. No member's name is used as a path.
func Read(from io.Reader, put func([]byte) (manifest.Digest, error)) (Files, error) {
	files, archive := Files{}, tar.NewReader(noEOF{from})
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && len(files) > 0 {
			return files, nil
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(archive, maxMemberBytes))
		}
		if len(files) == 0 && (err != nil || header.Name != formatMember || string(data) != format) {
			return nil, model.Errorf(model.Invalid, "not a whole backup that this version can read")
		}
		if err != nil {
			return nil, model.Errorf(model.Invalid, "not a whole backup: it is cut short or damaged (%v)", err)
		}
		if !strings.HasPrefix(header.Name, blobsFolder) {
			files[header.Name] = data
		} else if _, err := put(data); err != nil {
			return nil, err
		}
	}
}

// Ledger returns the backup's ledger, after checking it against its signed status.
func (f Files) Ledger(anchor ledger.Anchor) (*journal.Copy, error) {
	entries := bytes.Split(bytes.TrimSuffix(f[entriesMember], []byte("\n")), []byte("\n"))
	log, err := journal.OpenCopy(anchor, f[statusMember], entries)
	if err != nil {
		return nil, model.Errorf(model.Conflict, "the backup's ledger does not verify: %v", err)
	}
	return log, nil
}

// noEOF turns the end of its input into an error. A tar reader takes the end of the file between two members
// for the end of the archive. Through noEOF, only the archive's two closing blocks end it.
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

// Supersedes returns nil if the newer backup has all that the older one has. Otherwise the error names what would
// be lost: the registry's key, ledger entries or blobs. An older file that is not a backup has nothing to lose.
func Supersedes(newer, older io.Reader) error {
	had, oldEntries := contents(older)
	has, entries := contents(newer)
	var blobs int
	for name := range had {
		if strings.HasPrefix(name, blobsFolder) && !has[name] {
			blobs++
		}
	}
	switch {
	case had[KeyFile] && !has[KeyFile]:
		return errors.New("the registry's key")
	case !bytes.HasPrefix(entries, oldEntries):
		return errors.New("ledger entries")
	case blobs > 0:
		return fmt.Errorf("blobs (%d)", blobs)
	}
	return nil
}

// contents returns the names of a backup's members and its ledger, as far as the backup can be read.
func contents(from io.Reader) (members map[string]bool, entries []byte) {
	members, archive := map[string]bool{}, tar.NewReader(from)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		members[header.Name] = true
		if header.Name == entriesMember {
			entries, _ = io.ReadAll(io.LimitReader(archive, maxMemberBytes))
		}
	}
	return members, entries
}
