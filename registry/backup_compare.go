package registry

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Supersedes returns an error that names what would be lost if the newer backup took the older one's
// place: the registry's key, ledger entries or blobs. An older file that is no backup has none of them.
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
	case had[keyFile] && !has[keyFile]:
		return errors.New("the registry's key")
	case !bytes.HasPrefix(entries, oldEntries):
		return errors.New("ledger entries")
	case blobs > 0:
		return fmt.Errorf("blobs (%d)", blobs)
	}
	return nil
}

// contents returns a backup's members and its ledger, as far as it can be read.
func contents(from io.Reader) (members map[string]bool, entries []byte) {
	members, archive := map[string]bool{}, tar.NewReader(from)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if members[header.Name] = true; header.Name == entriesMember {
			entries, _ = io.ReadAll(io.LimitReader(archive, maxMemberBytes))
		}
	}
	return members, entries
}
