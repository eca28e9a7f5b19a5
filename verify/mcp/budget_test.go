package mcp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestLargeMessagesWaitForRoom(t *testing.T) {
	budget, stopped := NewBudget(), make(chan struct{})
	close(stopped)
	large := make([]byte, 5<<20)
	read := func(data []byte, stop <-chan struct{}) (*meter, error) {
		m := budget.meter(bytes.NewReader(data), stop)
		_, err := io.ReadAll(m)
		return m, err
	}
	first, _ := read(large, nil)
	second, _ := read(large, nil)
	defer second.finish()
	answered, done := context.WithCancel(t.Context())
	Message{lease: first.lease}.HoldUntil(answered)
	first.finish()
	third, err := read(large, stopped)
	third.finish()
	if !errors.Is(err, errClosed) {
		t.Errorf("a third large message did not wait: %v", err)
	}
	if _, err := read(large[:1000], stopped); err != nil {
		t.Errorf("a small message waited: %v", err)
	}
	done()
	fourth, err := read(large, nil)
	defer fourth.finish()
	if err != nil {
		t.Error(err)
	}
}

func TestEditItemsKeepsTheOtherBytes(t *testing.T) {
	double := func(item jsontext.Value) jsontext.Value {
		if item.Kind() != '0' {
			return nil
		}
		return slices.Concat(item, item)
	}
	for given, want := range map[string]string{
		`[1, "a" ,[3],2 ]`: `[11, "a" ,[3],22 ]`, `["a"]`: `["a"]`, `[]`: `[]`, `{"a":1}`: `{"a":1}`,
	} {
		if got := EditItems([]byte(given), double); string(got) != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
