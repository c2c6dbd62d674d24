package check

import (
	"errors"
	"testing"
)

const testPayloadBytes = 20

func numbered(publisher int, sequence uint64) []byte {
	payload := NewPayload(publisher, testPayloadBytes)
	SetSequence(payload, sequence)
	return payload
}

func TestLedgerJudgesDeliveries(t *testing.T) {
	first, second, third := numbered(7, 0), numbered(7, 1), numbered(7, 2)
	flipped := numbered(7, 0)
	flipped[testPayloadBytes-1]++
	for name, test := range map[string]struct {
		deliveries [][]byte
		want       error
	}{
		"in order":            {[][]byte{first, second, third}, nil},
		"two publishers":      {[][]byte{first, numbered(8, 0), second, numbered(8, 1), third}, nil},
		"first lost":          {[][]byte{second, third}, ErrGap},
		"middle lost":         {[][]byte{first, third}, ErrGap},
		"last lost":           {[][]byte{first, second}, ErrLost},
		"swapped":             {[][]byte{first, third, second}, ErrGap},
		"repeated":            {[][]byte{first, second, third, third}, ErrRepeated},
		"repeat for a loss":   {[][]byte{first, second, second}, ErrRepeated},
		"publisher too low":   {[][]byte{numbered(6, 0)}, ErrStray},
		"publisher too high":  {[][]byte{numbered(9, 0)}, ErrStray},
		"changed byte":        {[][]byte{flipped}, ErrDamaged},
		"cut short":           {[][]byte{first[:testPayloadBytes-1]}, ErrDamaged},
		"too short to number": {[][]byte{first[:3]}, ErrDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			ledger := NewLedger(7, 2, testPayloadBytes)
			var err error
			for _, payload := range test.deliveries {
				if _, err = ledger.Record(payload); err != nil {
					break
				}
			}
			if err == nil {
				err = ledger.Complete(7, 3)
			}
			if !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
		})
	}
}
