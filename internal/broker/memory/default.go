package memory

import (
	"math"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// NoLimit is far more than any machine has, and leaves room for sums.
const NoLimit Limit = math.MaxInt64 / 4

// LimitOf returns the limit for a value of max-memory. Zero stands for 70% of the container's
// or the machine's memory, whichever is less.
func LimitOf(setting int64) Limit {
	if setting == 0 {
		return automatic()
	}
	return min(Limit(setting), NoLimit)
}

var automatic = sync.OnceValue(func() Limit { return mostOf(memlimit.FromCgroup, memlimit.FromSystem) })

func mostOf(providers ...memlimit.Provider) Limit {
	limit := NoLimit
	for _, provider := range providers {
		if bytes, err := provider(); err == nil && bytes > 0 {
			limit = min(limit, Limit(min(bytes/10*7, uint64(NoLimit))&^(1<<20-1)))
		}
	}
	return limit
}
