package demo

import (
	"testing"
	"time"
)

func TestResultFindsEachBreachOfThePromise(t *testing.T) {
	killed := time.Now()
	// A negative number is a job marked as redelivered.
	jobs := func(numbers ...int) (list []handled) {
		for _, number := range numbers {
			list = append(list, handled{number: max(number, -number), marked: number < 0, at: killed.Add(1500 * time.Microsecond)})
		}
		return list
	}
	for name, c := range map[string]struct {
		spare []handled
		want  Result
		fails bool
	}{
		"clean":           {jobs(3, 4), Result{BySpare: 2}, false},
		"marked repeat":   {jobs(-2, -3, 4), Result{BySpare: 3, Repeated: 1}, false},
		"unmarked repeat": {jobs(2, 3, 4), Result{BySpare: 3, Repeated: 1, Unmarked: 1}, true},
		"loss":            {jobs(4), Result{BySpare: 1, Lost: 1}, true},
		"loss and repeat": {jobs(-2, 4), Result{BySpare: 2, Lost: 1, Repeated: 1}, true},
		"disorder":        {jobs(4, 3), Result{BySpare: 2, OutOfOrder: 1}, true},
	} {
		c.want.Sent, c.want.ByWorker, c.want.HandOverMilliseconds = 4, 2, 1.5
		got := (&history{sent: 4, worker: jobs(1, 2), spare: c.spare, killed: killed}).result()
		if got != c.want || (got.Err() != nil) != c.fails {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, got.Err(), c.want)
		}
	}
}
