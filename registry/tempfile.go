package registry

import (
	"os"
)

// A TempFile is a file in the data folder that lasts until it is closed, or until the process ends.
type TempFile struct{ file *os.File }

// NewTempFile returns an empty file. The data folder is used because the system's temporary folder may be in memory.
func (r *Registry) NewTempFile() (*TempFile, error) {
	file, err := os.CreateTemp(r.storage.dir.root, ".upload-")
	if err != nil {
		return nil, asRefusal(err)
	}
	// Windows refuses this while the file is open, so Close tries again.
	_ = os.Remove(file.Name())
	return &TempFile{file}, nil
}

// Write appends to the file. A full disk is reported as a refusal.
func (f *TempFile) Write(data []byte) (int, error) {
	n, err := f.file.Write(data)
	return n, asRefusal(err)
}

// ReadAt implements [io.ReaderAt].
func (f *TempFile) ReadAt(into []byte, offset int64) (int, error) { return f.file.ReadAt(into, offset) }

// Close frees the disk space.
func (f *TempFile) Close() {
	_ = f.file.Close()
	_ = os.Remove(f.file.Name())
}
