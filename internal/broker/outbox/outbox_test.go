package outbox

import (
	"bytes"
	"math"
	"slices"
	"testing"
)

// A wire is a writer, with its link and its commits.
type wire struct {
	out       Writer
	room      int
	got       []byte
	closes    int
	committed uint64
	ended     bool
}

func (w *wire) Committed() uint64 { return w.committed }
func (w *wire) Ended() bool       { return w.ended }

func (w *wire) Send(vector [][]byte) int {
	data := slices.Concat(vector...)
	sent := min(len(data), w.room)
	w.got = append(w.got, data[:sent]...)
	return sent
}

func (w *wire) Close(rest [][]byte) {
	w.got = append(w.got, slices.Concat(rest...)...)
	w.closes++
}

func (w *wire) flush() Flushed { return w.out.Flush(w, w, new([][]byte)) }

func (w *wire) expect(t *testing.T, want string, closes int) {
	t.Helper()
	if w.flush(); string(w.got) != want || w.closes != closes {
		t.Errorf("got %q and %d closes, want %q and %d", w.got, w.closes, want, closes)
	}
}

func TestOutputIsHeldUntilItsBatchIsCommitted(t *testing.T) {
	w := wire{room: math.MaxInt}
	for batch, text := range []string{"a", "b", "c"} {
		w.out.HoldFor(uint64(batch))
		w.out.Add([]byte(text))
	}
	w.out.AddShared([]byte("d"))
	for batch, want := range []string{"a", "ab", "abcd"} {
		w.committed = uint64(batch)
		w.expect(t, want, 0)
	}
}

func TestOutputIsHeldUntilTheLastBarrierIsLifted(t *testing.T) {
	w := wire{room: 1}
	w.out.Add([]byte("ab"))
	w.out.RaiseBarrier()
	w.out.Add([]byte("c"))
	w.out.RaiseBarrier()
	w.expect(t, "a", 0)
	w.room = math.MaxInt
	w.expect(t, "ab", 0)
	for i, want := range []string{"ab", "abc"} {
		if last := w.out.LiftBarrier(); last != (i == 1) {
			t.Errorf("barrier %d: last is %v", i, last)
		}
		w.expect(t, want, 0)
	}
}

func TestShortWritesKeepTheOrder(t *testing.T) {
	w := wire{room: 997}
	var want []byte
	for i, size := range []int{1, smallChunkBytes, 7, SharedBytes, ChunkBytes + 1, 3, ChunkBytes} {
		data := make([]byte, size)
		for j := range data {
			data[j] = byte(i + j%251)
		}
		switch want = append(want, data...); i % 3 {
		case 0:
			w.out.AddShared(data)
		case 1:
			w.out.Add(data)
		default:
			w.out.Fill(append(w.out.Reserve(size), data...))
		}
	}
	for range len(want)/w.room + 1 {
		w.flush()
	}
	if !bytes.Equal(w.got, want) || w.out.Size() != 0 {
		t.Errorf("%d of %d bytes came, or came changed; %d wait", len(w.got), len(want), w.out.Size())
	}
}

func TestCloseWaitsBehindHeldOutputWhileItMayBeCommitted(t *testing.T) {
	for want, ended := range map[string]bool{"ab": false, "a": true} {
		w := wire{room: math.MaxInt}
		w.out.Add([]byte("a"))
		w.out.HoldFor(1)
		w.out.Add([]byte("b"))
		w.out.Close()
		w.expect(t, "a", 0)
		if w.ended = ended; !ended {
			w.committed = 1
		}
		w.expect(t, want, 1)
		w.expect(t, want, 1)
	}
}

func TestWhoeverWaitsForRoomIsFedOnce(t *testing.T) {
	var w wire
	w.out.Add(make([]byte, fullBytes))
	w.out.Added()
	if full, begun := w.out.Starve(); !full || !begun || w.flush().Fed {
		t.Fatalf("full %v, begun %v, or fed with no room", full, begun)
	}
	w.room = 1
	if first, second := w.flush().Fed, w.flush().Fed; !first || second {
		t.Errorf("fed %v and then %v", first, second)
	}
}

func TestGivingUpClosesWithoutWhatIsHeld(t *testing.T) {
	w := wire{room: math.MaxInt}
	w.out.Add([]byte("a"))
	if w.out.GiveUp(w.committed, false) {
		t.Error("it gave up although nothing waits for a commit")
	}
	w.out.HoldFor(1)
	w.out.Add([]byte("b"))
	w.out.Close()
	w.expect(t, "a", 0)
	if !w.out.GiveUp(w.committed, false) {
		t.Error("it goes on waiting")
	}
	w.expect(t, "a", 1)
}
