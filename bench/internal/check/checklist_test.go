package check

import (
	"errors"
	"testing"
)

func TestChecklistTakesEachMessageOnceInAnyOrder(t *testing.T) {
	list := NewChecklist(3, 20)
	for _, step := range []struct {
		publisher, size int
		sequence        uint64
		want            error
	}{
		{0, 20, 2, nil}, {0, 20, 0, nil}, {0, 20, 2, ErrRepeated},
		{0, 20, 3, ErrDamaged}, {0, 19, 1, ErrDamaged}, {1, 20, 1, ErrDamaged}, {0, 20, 1, nil},
	} {
		payload := NewPayload(step.publisher, step.size)
		SetSequence(payload, step.sequence)
		if got, err := list.Record(payload); !errors.Is(err, step.want) || err == nil && got != step.sequence {
			t.Errorf("%+v gave %d, %v", step, got, err)
		}
	}
}
