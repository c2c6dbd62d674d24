package admission

import (
	"hash/maphash"
	"time"
)

// flapWatch remembers when each client connected, oldest first. A client is a
// user and an id together, so that nobody's connects count against another user.
type flapWatch struct {
	seed     maphash.Seed
	connects recent[[]time.Time]
}

func (f *flapWatch) key(who Who) uint64 {
	return maphash.Comparable(f.seed, [2]string{who.User, who.ClientID})
}

// record notes a connect, unless it is one too many.
func (f *flapWatch) record(who Who, limits *Limits, now time.Time) (flapping bool) {
	key := f.key(who)
	times, _ := f.connects.Get(key)
	for len(times) > 0 && now.Sub(times[0]) >= limits.FlapWindow {
		times = times[1:]
	}
	if len(times) >= limits.FlapCount {
		return true
	}
	f.connects.Add(key, append(times, now))
	return false
}

func (f *flapWatch) forget(who Who) { f.connects.Remove(f.key(who)) }

func (f *flapWatch) sweep(window time.Duration, now time.Time) {
	f.connects.removeIf(func(times []time.Time) bool {
		return now.Sub(times[len(times)-1]) >= window
	})
}
