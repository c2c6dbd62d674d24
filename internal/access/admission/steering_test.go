package admission

import (
	"testing"
	"time"
)

func TestSteeringLocksNobodyOut(t *testing.T) {
	table, start := New(Limits{}), time.Unix(1000, 0)
	expect := func(id string, after time.Duration, refused bool) {
		t.Helper()
		if refusal := table.Screen(Who{ClientID: id}, start.Add(after)); (refusal != nil) != refused {
			t.Errorf("%s after %v: got the refusal %v", id, after, refusal)
		}
	}
	table.Steer([]ClientKey{KeyOf("eager"), KeyOf("slow"), KeyOf("last")}, start)
	expect("stranger", 0, false)
	for range steerRefusals {
		expect("eager", 0, true)
	}
	expect("eager", 0, false)
	expect("slow", steerTime-1, true)
	expect("slow", steerTime, false)
	table.EndSteering()
	expect("last", 0, false)

	table.Steer([]ClientKey{KeyOf("gone")}, start)
	if table.Sweep(start.Add(steerTime)); len(table.steered) > 0 {
		t.Error("a sweep has left a batch that is over")
	}
}
