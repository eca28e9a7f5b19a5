package mcp

import (
	"context"
	"io"
	"sync"
	"time"
)

// maxHoldTime is how long one message may count against a [Budget]. A peer that stops in the middle of a message, or
// does not take its answer, delays others for no longer than this.
const maxHoldTime = 30 * time.Second

// A Budget bounds how many large messages a process holds at once. A reader that has no room waits, and so does its
// sender. Small messages never wait. A nil Budget bounds nothing.
type Budget struct{ classes [2]sizeClass }

// A sizeClass has a slot for each message of more than so many bytes.
type sizeClass struct {
	bytes int
	slots chan struct{}
}

// NewBudget has room for 12 messages of more than 512 KiB, of which 2 may have more than 4 MiB. Requests and their
// responses need separate budgets, or they could wait for each other.
func NewBudget() *Budget {
	return &Budget{[2]sizeClass{{512 << 10, make(chan struct{}, 12)}, {4 << 20, make(chan struct{}, 2)}}}
}

// A lease has the slots of one message.
type lease struct {
	releases []func()
	// held says that the message's receiver has taken over the lease.
	held bool
}

func (l *lease) release() {
	for _, release := range l.releases {
		release()
	}
}

// HoldUntil keeps a message counting against its [Budget] until ctx ends. Only the function that a transport passes
// the message to may call it, before it returns.
func (m Message) HoldUntil(ctx context.Context) {
	if m.lease != nil {
		m.lease.held = true
		context.AfterFunc(ctx, m.lease.release)
	}
}

// A meter is a reader that counts one message after another against a budget.
type meter struct {
	in     io.Reader
	budget *Budget
	// stop ends the wait for a slot.
	stop <-chan struct{}
	// read counts the bytes of the current message, and lease is nil while that is small.
	read  int
	lease *lease
}

func (b *Budget) meter(in io.Reader, stop <-chan struct{}) *meter {
	return &meter{in: in, budget: b, stop: stop}
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.reserve(); err != nil {
		return 0, err
	}
	n, err := m.in.Read(p)
	m.read += n
	return n, err
}

// reserve takes slots in the order of their classes, so readers never wait for each other in a circle.
func (m *meter) reserve() error {
	if m.budget == nil || m.read <= m.budget.classes[0].bytes {
		return nil
	}
	if m.lease == nil {
		m.lease = &lease{}
	}
	for _, class := range m.budget.classes[len(m.lease.releases):] {
		if m.read <= class.bytes {
			break
		}
		select {
		case class.slots <- struct{}{}:
		case <-m.stop:
			return errClosed
		}
		free := sync.OnceFunc(func() { <-class.slots })
		expiry := time.AfterFunc(maxHoldTime, free)
		m.lease.releases = append(m.lease.releases, func() {
			expiry.Stop()
			free()
		})
	}
	return nil
}

// finish ends the current message. It frees the slots, unless the message's receiver holds them.
func (m *meter) finish() {
	if m.lease != nil && !m.lease.held {
		m.lease.release()
	}
	m.read, m.lease = 0, nil
}
