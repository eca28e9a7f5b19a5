package codediff

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

const (
	// MaxArchiveBytes bounds a package's archive, as it is downloaded.
	MaxArchiveBytes = 64 << 20

	maxUnpackedBytes = 512 << 20
	maxFiles         = 50_000
	maxPathBytes     = 1024
)

var errUnpackedSize = fmt.Errorf("it unpacks to more than the limit of %d MiB", maxUnpackedBytes>>20)

// A member is one entry of an archive, other than a folder. The content of a link describes its target.
type member struct {
	path       string
	executable bool
	content    io.Reader
}

// A file is what an index knows about a member.
type file struct {
	// position counts the members before this one.
	position   int
	size       int64
	digest     [sha256.Size]byte
	executable bool
}

func (f file) equal(other file) bool {
	return f.digest == other.digest && f.executable == other.executable
}

// index returns an archive's files by path. Installers disagree on which of two members with one path they keep,
// so each is listed, the later ones with a number.
func index(archive []byte) (map[string]file, error) {
	files, copies, position := map[string]file{}, map[string]int{}, 0
	err := walk(archive, func(m member) (err error) {
		f, hash := file{position: position, executable: m.executable}, sha256.New()
		position++
		if f.size, err = io.Copy(hash, m.content); err != nil {
			return err
		}
		hash.Sum(f.digest[:0])
		name := m.path
		if copies[m.path]++; copies[m.path] > 1 {
			name = fmt.Sprintf("%s (copy %d)", m.path, copies[m.path])
		}
		if _, taken := files[name]; taken {
			return fmt.Errorf("it has several files named %.200q", name)
		}
		files[name] = f
		return nil
	})
	return files, err
}

// readFiles returns the contents of the members at the wanted positions.
func readFiles(archive []byte, wanted map[int]bool) (map[int]string, error) {
	contents, position := map[int]string{}, 0
	if len(wanted) == 0 {
		return contents, nil
	}
	err := walk(archive, func(m member) (err error) {
		if wanted[position] {
			var text strings.Builder
			_, err = io.Copy(&text, m.content)
			contents[position] = text.String()
		}
		position++
		return err
	})
	return contents, err
}

// walk visits the members of an npm tarball or a Python wheel, in order and within the limits.
func walk(archive []byte, visit func(member) error) error {
	count := 0
	checked := func(m member) error {
		if count++; count > maxFiles {
			return fmt.Errorf("it has more than the limit of %d files", maxFiles)
		}
		if len(m.path) > maxPathBytes {
			return fmt.Errorf("it has a path that is longer than the limit of %d bytes", maxPathBytes)
		}
		return visit(m)
	}
	switch {
	case len(archive) > MaxArchiveBytes:
		return fmt.Errorf("it is larger than the limit of %d MiB", MaxArchiveBytes>>20)
	case bytes.HasPrefix(archive, []byte("\x1f\x8b")):
		return walkTarball(archive, checked)
	case bytes.HasPrefix(archive, []byte("PK")):
		return walkWheel(archive, checked)
	}
	return errors.New("it is neither a gzipped tar file nor a zip file")
}

func walkTarball(archive []byte, visit func(member) error) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	stream := boundedReader{unzipped, new(int64)}
	// The holes of a sparse file are not in the stream, so the contents are counted separately.
	entries, contentBytes := tar.NewReader(stream), new(int64)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return checkPadding(stream)
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		// npm removes the first folder of each path, whatever its name is.
		_, name, inFolder := strings.Cut(header.Name, "/")
		if !inFolder {
			name = "../" + header.Name
		}
		m := member{path.Clean(name), header.Mode&0o111 != 0, boundedReader{entries, contentBytes}}
		switch header.Typeflag {
		case tar.TypeDir:
			continue
		case tar.TypeSymlink, tar.TypeLink:
			m.content = strings.NewReader("a link to " + header.Linkname + "\n")
		}
		if err := visit(m); err != nil {
			return err
		}
	}
}

// checkPadding refuses data after the end of a tar file, which another reader might unpack.
func checkPadding(rest io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := rest.Read(buffer)
		switch {
		case len(bytes.TrimLeft(buffer[:n], "\x00")) > 0:
			return errors.New("it has data after the end of its tar file")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func walkWheel(archive []byte, visit func(member) error) error {
	entries, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	contentBytes := new(int64)
	for _, entry := range entries.File {
		if strings.HasSuffix(entry.Name, "/") {
			continue
		}
		content, err := entry.Open()
		if err != nil {
			return err
		}
		executable := entry.Mode()&fs.FileMode(0o111) != 0
		err = visit(member{wheelPath(entry.Name), executable, boundedReader{content, contentBytes}})
		if err := errors.Join(err, content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// wheelPath removes the version from the names of a wheel's own folders, so that two versions can be compared.
func wheelPath(name string) string {
	folder, rest, inFolder := strings.Cut(path.Clean(name), "/")
	project, _, versioned := strings.Cut(folder, "-")
	if suffix := path.Ext(folder); inFolder && versioned && (suffix == ".dist-info" || suffix == ".data") {
		return project + "-VERSION" + suffix + "/" + rest
	}
	return path.Clean(name)
}

// A boundedReader fails once it, and the readers that share its total, have read more than [maxUnpackedBytes].
type boundedReader struct {
	from  io.Reader
	total *int64
}

func (r boundedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if *r.total += int64(n); *r.total > maxUnpackedBytes {
		return 0, errUnpackedSize
	}
	return n, err
}
