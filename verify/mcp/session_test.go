package mcp

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type testSession struct{ *Session }

func openSession(t *testing.T, table *Sessions[testSession], owner, shared string) (testSession, error) {
	return table.Open(owner, shared, func(s *Session) (testSession, error) {
		s.Context, s.End = context.WithCancel(t.Context())
		return testSession{s}, nil
	})
}

// findStatus returns the HTTP status of a request in a session.
func findStatus(table *Sessions[testSession], owner, id string) int {
	req := httptest.NewRequest(http.MethodGet, "/mcp", nil)
	req.Header.Set(SessionHeader, id)
	s, err := table.Find(owner, NewExchange(httptest.NewRecorder(), req))
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		return rejection.Status
	}
	s.Release()
	return http.StatusOK
}

func TestASessionIsFoundOnlyByItsOwner(t *testing.T) {
	table := &Sessions[testSession]{Max: 8}
	s, _ := openSession(t, table, "ada", "")
	shared, _ := openSession(t, table, "ada", "profile")
	for _, c := range []struct {
		owner, id string
		want      int
	}{{"ada", s.ID, 200}, {"bob", s.ID, 404}, {"ada", "profile", 404}, {"ada", "", 400}} {
		if got := findStatus(table, c.owner, c.id); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
	again, _ := openSession(t, table, "ada", "profile")
	other, _ := openSession(t, table, "bob", "profile")
	if again != shared || other == shared {
		t.Error("a shared session must serve all requests of its owner, and no others")
	}
}

func TestAFullTableEndsOnlyTheOwnersIdlestSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &Sessions[testSession]{Max: 2}
		first, _ := openSession(t, table, "ada", "")
		second, _ := openSession(t, table, "ada", "")
		if _, err := openSession(t, table, "ada", ""); err == nil {
			t.Error("a session that is in use was ended")
		}
		second.Release()
		time.Sleep(time.Second)
		first.Release()
		if _, err := openSession(t, table, "bob", ""); err == nil {
			t.Error("another owner's session was ended")
		}
		_, err := openSession(t, table, "ada", "")
		if err != nil || first.Context.Err() != nil || second.Context.Err() == nil {
			t.Errorf("the idlest session has not made room: %v", err)
		}
	})
}

func TestOnlyIdleSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &Sessions[testSession]{Max: 2}
		idle, _ := openSession(t, table, "", "")
		busy, _ := openSession(t, table, "", "")
		idle.Release()
		time.Sleep(MaxIdle + time.Second)
		table.Expire()
		if idle.Context.Err() == nil || !slices.Equal(table.All(), []testSession{busy}) {
			t.Errorf("%d sessions are left", len(table.All()))
		}
	})
}
