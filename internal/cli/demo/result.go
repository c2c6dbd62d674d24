package demo

import (
	"fmt"
	"time"
)

// A Result is what the demo measured.
type Result struct {
	// Sent counts the messages that the broker acknowledged.
	Sent     int `json:"sent"`
	ByWorker int `json:"handled_by_worker"`
	BySpare  int `json:"handled_by_spare"`
	Lost     int `json:"lost"`
	// Repeated counts the jobs handled once more. Unmarked are those of them
	// that came without heir-redelivered.
	Repeated   int `json:"repeated"`
	Unmarked   int `json:"repeated_unmarked"`
	OutOfOrder int `json:"out_of_order"`
	// HandOverMilliseconds run from the kill to the spare's first message.
	HandOverMilliseconds float64 `json:"hand_over_ms"`
}

// Err says how the broker broke its promise, if it did.
func (r Result) Err() error {
	if r.Lost+r.OutOfOrder+r.Unmarked == 0 {
		return nil
	}
	return fmt.Errorf("the hand-over failed: %d lost, %d out of order, %d repeated without a mark", r.Lost, r.OutOfOrder, r.Unmarked)
}

// A handled job is one delivery, as its receiver saw it.
type handled struct {
	number int
	marked bool
	at     time.Time
}

// A history is all that was seen of the jobs numbered 1 to sent.
type history struct {
	sent          int
	worker, spare []handled
	killed        time.Time
}

func (h *history) spareHasLast() bool {
	return len(h.spare) > 0 && h.spare[len(h.spare)-1].number == h.sent
}

func (h *history) result() Result {
	result := Result{Sent: h.sent, ByWorker: len(h.worker), BySpare: len(h.spare)}
	seen := make(map[int]bool, h.sent)
	for _, jobs := range [][]handled{h.worker, h.spare} {
		for i, job := range jobs {
			if i > 0 && job.number < jobs[i-1].number {
				result.OutOfOrder++
			}
			if seen[job.number] {
				result.Repeated++
				if !job.marked {
					result.Unmarked++
				}
			}
			seen[job.number] = true
		}
	}
	for number := 1; number <= h.sent; number++ {
		if !seen[number] {
			result.Lost++
		}
	}
	if len(h.spare) > 0 {
		result.HandOverMilliseconds = float64(h.spare[0].at.Sub(h.killed).Microseconds()) / 1000
	}
	return result
}
