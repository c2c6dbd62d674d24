package message

import (
	"math"
	"reflect"
	"testing"
	"time"
	"unsafe"
)

const (
	second = Time(time.Second)
	now    = 1_800_000_000 * second
	never  = Time(0)
)

func TestTimeArithmetic(t *testing.T) {
	for name, test := range map[string]struct{ got, want Time }{
		"earlier":               {now.Add(-time.Second), now - second},
		"past the end of time":  {now.Add(math.MaxInt64), math.MaxInt64},
		"the longest interval":  {now.AddSeconds(math.MaxUint32), now + math.MaxUint32*second},
		"earliest is first":     {Earliest(1, 2), 1},
		"earliest is second":    {Earliest(2, 1), 1},
		"never and a deadline":  {Earliest(never, 2), 2},
		"a deadline and never":  {Earliest(2, never), 2},
		"neither is a deadline": {Earliest(never, never), never},
	} {
		if test.got != test.want {
			t.Errorf("%s: got %d, want %d", name, test.got, test.want)
		}
	}
}

func TestExpiry(t *testing.T) {
	for _, test := range []struct {
		expires Time
		passed  bool
		left    uint32
	}{
		{never, false, 0},
		{now - 5*second, true, 0},
		{now, true, 0},
		{now + 1, false, 1},
		{now + second, false, 1},
		{now + second + 1, false, 2},
		{now.AddSeconds(math.MaxUint32), false, math.MaxUint32},
		{now.AddSeconds(math.MaxUint32) + second, false, math.MaxUint32}, // the clock was set back
		{math.MaxInt64, false, math.MaxUint32},
	} {
		m := Message{Expires: test.expires}
		if passed, left := m.Expires.Passed(now), m.SecondsLeft(now); passed != test.passed || left != test.left {
			t.Errorf("%+v: passed %v, %d s left", test, passed, left)
		}
	}
}

func TestKeepOutlivesTheReadBuffer(t *testing.T) {
	buffer := []byte("a/bPROPSpayload")
	borrowed := Message{Topic: unsafe.String(&buffer[0], 3), Properties: buffer[3:8], Payload: buffer[8:],
		Publisher: "c", Expires: now, QoS: 1, Retain: true}
	kept := borrowed.Keep(ID{Shard: 1, Seq: 2})
	clear(buffer)
	// One receiver's added properties must not land in the payload that all share.
	_ = append(kept.Properties, "more"...)

	want := &Message{ID: ID{Shard: 1, Seq: 2}, Topic: "a/b", Properties: []byte("PROPS"), Payload: []byte("payload"),
		Publisher: "c", Expires: now, QoS: 1, Retain: true}
	if !reflect.DeepEqual(kept, want) || borrowed.ID != (ID{}) {
		t.Errorf("kept %+v, and the original's id is %v", kept, borrowed.ID)
	}
}

func TestEveryMessageCountsAgainstALimit(t *testing.T) {
	empty := new(Message).Keep(ID{Seq: 1})
	full := Message{Topic: "a", Properties: make([]byte, 10), Payload: make([]byte, 100)}
	if empty.Size() <= 0 || full.Size() != empty.Size()+111 {
		t.Errorf("an empty message counts %d, and one of 111 bytes %d", empty.Size(), full.Size())
	}
}
