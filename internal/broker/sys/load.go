package sys

import (
	"math"
	"time"
)

// loadMinutes are the times over which a load is averaged.
var loadMinutes = [...]int{1, 5, 15}

// A load is by how much a count grows in a minute, as exponential moving averages.
type load struct {
	count    uint64
	averages [len(loadMinutes)]float64
}

// advance takes the count as it is after some more time. A rate weighs by how long it has
// held, so the averages do not depend on how often they are reported.
func (l *load) advance(count uint64, elapsed time.Duration) {
	if elapsed <= 0 {
		return
	}
	rate := float64(count-l.count) / elapsed.Minutes()
	for i, minutes := range loadMinutes {
		weight := -math.Expm1(-elapsed.Minutes() / float64(minutes))
		l.averages[i] += weight * (rate - l.averages[i])
	}
	l.count = count
}
