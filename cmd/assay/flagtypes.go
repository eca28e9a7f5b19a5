package main

import (
	"encoding"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// positive is a flag for a limit. Zero would mean the default, not "no limit".
type positive int

func (p *positive) String() string { return strconv.Itoa(int(*p)) }
func (p *positive) Type() string   { return "number" }

func (p *positive) Set(s string) error {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 1 {
		return errors.New("want a whole number from 1 to 2147483647")
	}
	*p = positive(n)
	return nil
}

// textValue is a flag for a type that parses itself.
type textValue[T comparable] struct {
	kind  string
	value *T
	into  encoding.TextUnmarshaler
}

func textFlag[T comparable, P interface {
	*T
	encoding.TextUnmarshaler
}](kind string, value P) pflag.Value {
	return textValue[T]{kind, value, value}
}

func (t textValue[T]) Set(s string) error { return t.into.UnmarshalText([]byte(s)) }
func (t textValue[T]) Type() string       { return t.kind }

func (t textValue[T]) String() string {
	if *t.value == *new(T) {
		return ""
	}
	return fmt.Sprint(*t.value)
}
