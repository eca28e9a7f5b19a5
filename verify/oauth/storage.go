package oauth

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/assay-mcp/assay/verify/internal/files"
)

// A Storage keeps the logins of one person, each under a name.
type Storage interface {
	// Read wraps [fs.ErrNotExist] if there is no such login.
	Read(name string) ([]byte, error)
	Write(name string, data []byte) error
	Remove(name string) error
	// Lock keeps out every other process. It is held during each change, and during the token request that leads to
	// it. For a change that is not essential, briefly gives up soon, because the lock's holder may be suspended.
	Lock(name string, briefly bool) (unlock func(), err error)
}

// folder is the [Storage] in which a login's name is the path of its file.
type folder struct{}

func (folder) Read(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("%s is open to other users, so its token is not used", path)
	}
	return files.Read(path, maxRecordBytes)
}

func (folder) Write(path string, data []byte) error { return files.WritePrivate(path, data) }

func (folder) Remove(path string) error { return os.Remove(path) }

func (folder) Lock(path string, briefly bool) (unlock func(), err error) {
	if briefly {
		return files.LockWithin(path+".lock", time.Second)
	}
	return files.Lock(path + ".lock")
}
