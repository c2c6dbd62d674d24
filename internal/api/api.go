// Package api holds the objects of the operators' HTTP API. The broker fills
// them in, the admin server sends them, and the command line reads them.
package api

import (
	"errors"

	"github.com/heirmq/heirmq/internal/broker/limits"
)

// The kinds of failure that callers tell apart, with errors.Is.
var (
	ErrNotFound = errors.New("not found")
	// ErrInvalid is a request that can never succeed.
	ErrInvalid = errors.New("invalid")
	// ErrConflict is a request that cannot succeed as things stand.
	ErrConflict = errors.New("conflict")
)

// An Error is a failure of one of those kinds, in words of its own.
type Error struct {
	Kind  error
	Cause string
}

func (e *Error) Error() string { return e.Cause }

func (e *Error) Unwrap() error { return e.Kind }

// Paging asks for a part of a list.
type Paging struct {
	// After is the Next of the page before; empty for the first.
	After string
	Limit int
}

// A Page is a part of a list. More follows if Next is not empty, even when
// Items is.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// A Duration is written as in "1m30s".
type Duration = limits.Duration
