package session

// An entry that is suspected of making its consumers fail is sent alone. It waits until the
// window has drained, and nothing follows it until it is acknowledged.
type isolation byte

const (
	mixing isolation = iota
	draining
	isolating
)

// Admits reports whether an entry may be sent now, at any QoS. If it must be alone and others
// are in flight, the window admits nothing more until Reconsider.
func (w *Window) Admits(entry *Entry) bool {
	if w.isolation == mixing && w.cursor > 0 && entry.Alone() {
		w.isolation = draining
	}
	return w.isolation == mixing
}

// Reconsider ends a drain, since the entry that waited may have gone. If it has not, it asks again.
func (w *Window) Reconsider() {
	if w.isolation == draining {
		w.isolation = mixing
	}
}

// Mixing reports whether the window admits any entry that need not be alone.
func (w *Window) Mixing() bool { return w.isolation == mixing }

// Isolating reports whether an entry that must be alone is in flight.
func (w *Window) Isolating() bool { return w.isolation == isolating }

// Sent counts the flights that have gone out on the present connection. They are the first.
func (w *Window) Sent() int { return int(w.cursor) }

// SetHistory replaces a flight's.
func (w *Window) SetHistory(index int, history *History) {
	flight := &w.Flights()[index]
	flight.History, w.recounted = history, w.recounted || flight.Position < w.savedPosition
}

// Recounted reports whether a stored flight has a new history, so that Save will write all again.
func (w *Window) Recounted() bool { return w.recounted }

// PostponeRewrite leaves that to the Save after the next.
func (w *Window) PostponeRewrite() { w.postponed = true }
