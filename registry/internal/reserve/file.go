package reserve

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/verify/await"
)

// restartWait is longer than the longest pause between two attempts to start the private Postgres.
const restartWait = 30 * time.Second

// A File is a reserve beside the private Postgres. It holds random bytes, which no file system can compress.
type File struct {
	Path string

	// mu guards the file and users.
	mu sync.Mutex
	// users counts the calls of Use that have emptied the file. While there are any, it stays empty.
	users int
}

// State fills the reserve, and then tries to write more. It therefore also notices a quota.
func (f *File) State() State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fill()
}

func (f *File) fill() State {
	if f.users > 0 {
		return Full
	}
	return stateAfter(f.grow())
}

var filling = sync.OnceValue(func() []byte {
	data := make([]byte, step)
	_, _ = rand.Read(data)
	return data
})

// grow writes one step more than the reserve's size, and gives that step back.
func (f *File) grow() (held int64, _ error) {
	file, err := os.OpenFile(f.Path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if held, err = file.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	for err == nil && held < size+step {
		var n int
		n, err = file.Write(filling())
		held += int64(n)
	}
	return held, errors.Join(err, file.Truncate(min(held, size)))
}

// Use frees the reserve before the write if the disk is full, because Postgres stops when it cannot extend its
// write-ahead log.
func (f *File) Use(_ context.Context, write func() error) error {
	if f.release() {
		defer f.takeBack()
	}
	return write()
}

func (f *File) release() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fill() == Roomy {
		return false
	}
	f.users++
	// If this fails, the write that follows reports the full disk.
	_ = os.Truncate(f.Path, 0)
	return true
}

func (f *File) takeBack() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	f.fill()
}

// Refused does nothing, because State looks at the disk itself.
func (*File) Refused() {}

// Watch also frees the reserve while a Postgres that the full disk has stopped starts again.
func (f *File) Watch(ctx context.Context, db *pgxpool.Pool) {
	for await.Sleep(ctx, poll) {
		if f.State() == Roomy || db.Ping(ctx) == nil {
			continue
		}
		_ = f.Use(ctx, func() error {
			restarting, cancel := context.WithTimeout(ctx, restartWait)
			defer cancel()
			for db.Ping(restarting) != nil && await.Sleep(restarting, poll) {
			}
			return nil
		})
	}
}
