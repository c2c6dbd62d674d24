package deadline

import (
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Run calls fire whenever the first deadline has passed by slack, which gathers those that
// are close together. It returns when stop is closed.
func (h *Heap[Owner]) Run(stop <-chan struct{}, now func() message.Time, slack time.Duration, fire func()) {
	clock := time.NewTimer(time.Hour)
	defer clock.Stop()
	for {
		clock.Stop()
		if first := h.First(); first != 0 {
			clock.Reset(time.Duration(first.Add(slack) - now()))
		}
		select {
		case <-stop:
			return
		case <-h.Nearer():
		case <-clock.C:
			fire()
		}
	}
}
