package admission

import "time"

// A bucket meters events at a rate, with a burst of one second's worth. Its only
// state is when it will be full again, so the rate may change at any moment.
// The zero bucket is full.
type bucket struct{ fullAt time.Time }

// wait says how long it is until one more event fits.
func (b *bucket) wait(perSecond int, now time.Time) time.Duration {
	if perSecond <= 0 || b.full(now) {
		return 0
	}
	return max(0, b.fullAt.Sub(now)+interval(perSecond)-time.Second)
}

// take spends one event.
func (b *bucket) take(perSecond int, now time.Time) {
	if perSecond <= 0 {
		return
	}
	if b.full(now) {
		b.fullAt = now
	}
	b.fullAt = b.fullAt.Add(interval(perSecond))
}

func (b *bucket) full(now time.Time) bool { return !b.fullAt.After(now) }

func interval(perSecond int) time.Duration { return time.Second / time.Duration(perSecond) }
