// Package walk reads a large table of the broker in steps, so that traffic goes on between them.
package walk

import (
	"github.com/heirmq/heirmq/internal/broker"
)

// AtOnce bounds how long a walk holds the state lock.
const AtOnce = 1024

// An Ordered table can be read by key, from any key on.
type Ordered[V any] interface {
	Ascend(from string, visit func(string, V) bool)
}

// Table visits a table in order, from above a key, until visit returns false.
// Traffic and changes go on between its steps.
func Table[V any](b *broker.Broker, table Ordered[V], after string, visit func(*broker.Worker, string, V) bool) {
	for from, more := JustAbove(after), true; more; {
		b.View(func(w *broker.Worker) {
			visits := 0
			more = false
			table.Ascend(from, func(key string, value V) bool {
				if visits++; visits > AtOnce {
					from, more = key, true
					return false
				}
				return visit(w, key, value)
			})
		})
	}
}

// JustAbove is the least key after one, or after none.
func JustAbove(key string) string {
	if key == "" {
		return ""
	}
	return key + "\x00"
}
