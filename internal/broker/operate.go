package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// change makes an operator's change, and returns once it is stored, and every
// node that is up has applied it.
func (b *Broker) change(ctx context.Context, do func(*Worker) error) error {
	if err := b.changeHere(ctx, do); err != nil {
		return err
	}
	return b.confirm(ctx)
}

// changeHere is change without the wait for other nodes.
func (b *Broker) changeHere(ctx context.Context, do func(*Worker) error) (err error) {
	var stored <-chan struct{}
	b.exclusively(func(w *Worker) {
		if err = b.inTouch(); b.closed && !errors.Is(err, errDrained) {
			err = ErrClosed
		}
		if err == nil {
			err = do(w)
		}
		if err == nil {
			stored = w.nextCommit()
		}
	})
	if err != nil {
		return err
	}
	return b.journal.await(ctx, stored)
}

// visitsAtOnce bounds how long a walk holds the state lock.
const visitsAtOnce = 1024

// An ordered table can be read by key, from any key on.
type ordered[V any] interface {
	Ascend(from string, visit func(string, V) bool)
}

// walk visits a table in order, from above a key, until visit returns false.
// Traffic and changes go on between its steps.
func walk[V any](b *Broker, table ordered[V], after string, visit func(*Worker, string, V) bool) {
	for from, more := justAbove(after), true; more; {
		b.sharing(func(w *Worker) {
			visits := 0
			more = false
			table.Ascend(from, func(key string, value V) bool {
				if visits++; visits > visitsAtOnce {
					from, more = key, true
					return false
				}
				return visit(w, key, value)
			})
		})
	}
}

func justAbove(key string) string {
	if key == "" {
		return ""
	}
	return key + "\x00"
}

// pageOf lists the items that show makes of a table's rows, where it says to.
func pageOf[V, T any](b *Broker, table ordered[V], paging api.Paging, show func(*Worker, string, V) (T, bool)) api.Page[T] {
	page, last := api.Page[T]{Items: []T{}}, ""
	walk(b, table, paging.After, func(w *Worker, key string, value V) bool {
		item, listed := show(w, key, value)
		if listed && len(page.Items) >= max(paging.Limit, 1) {
			page.Next = last
		} else if listed {
			page.Items, last = append(page.Items, item), key
		}
		return page.Next == ""
	})
	return page
}

// mergePages joins pages that begin after the same key, each from one node, in
// order and as far as all of them reach.
func mergePages[T any](pages []api.Page[T], keyOf func(T) string) (merged api.Page[T]) {
	merged.Items = []T{}
	for _, page := range pages {
		if merged.Items = append(merged.Items, page.Items...); page.Next != "" && (merged.Next == "" || page.Next < merged.Next) {
			merged.Next = page.Next
		}
	}
	merged.Items = slices.DeleteFunc(merged.Items, func(item T) bool { return merged.Next != "" && keyOf(item) > merged.Next })
	slices.SortStableFunc(merged.Items, func(a, b T) int { return strings.Compare(keyOf(a), keyOf(b)) })
	return merged
}

func timeOf(t message.Time) time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// checkClientID refuses an id that no client could have.
func checkClientID(id string) error {
	if id == "" || len(id) > math.MaxUint16 || !utf8.ValidString(id) || strings.ContainsRune(id, 0) {
		return invalid("%.80q is not a client id, which is 1 to %d bytes of UTF-8 without U+0000", id, math.MaxUint16)
	}
	return nil
}

func notFound(format string, args ...any) error {
	return &api.Error{Kind: api.ErrNotFound, Cause: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return &api.Error{Kind: api.ErrInvalid, Cause: fmt.Sprintf(format, args...)}
}

func conflict(format string, args ...any) error {
	return &api.Error{Kind: api.ErrConflict, Cause: fmt.Sprintf(format, args...)}
}
