package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// An end is a sliding window, with the frames that are on their way to it.
type end struct {
	slidingWindow
	inbox []backplane.Entry
	// wrote and got are positions in the repeated noise.
	wrote, got int
}

func (e *end) writeSome(random *rand.Rand) {
	rest := noise()[e.wrote%len(noise()):]
	e.wrote += e.write(rest[:min(len(rest), 1<<random.IntN(20))])
}

func (e *end) readSome(t *testing.T, buffer []byte) {
	want := noise()[e.got%len(noise()):]
	count := e.read(buffer[:min(len(buffer), len(want))])
	if !bytes.Equal(buffer[:count], want[:count]) {
		t.Fatalf("wrong bytes after %d", e.got)
	}
	e.got += count
}

func (e *end) sendTo(other *end, now time.Time) {
	// The window is asked only when a stream would wake its sender.
	if !e.urgent() && !reached(e.deadline(), now) {
		return
	}
	if f, data, _, ok := e.next(now); ok {
		other.inbox = append(other.inbox, backplane.Entry{Header: string(f.header()), Data: string(data)})
	}
}

func (e *end) receive(i int, keep bool, now time.Time) {
	f, _ := parseFrame(e.inbox[i].Header)
	if e.accept(f, e.inbox[i].Data, now); !keep {
		e.inbox = slices.Delete(e.inbox, i, i+1)
	}
}

func TestWindowHealsAfterAnyLossRepeatOrReordering(t *testing.T) {
	t.Parallel()
	buffer := make([]byte, 256<<10)
	for seed := range uint64(12) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1, 0)
		ends := [2]*end{{slidingWindow: newSlidingWindow()}, {slidingWindow: newSlidingWindow()}}
		for range 1500 {
			i := random.IntN(2)
			e, other := ends[i], ends[1-i]
			switch action := random.IntN(20); {
			case action < 4:
				e.writeSome(random)
			case action < 4+int(seed%3):
				e.readSome(t, buffer)
			case action < 11:
				e.sendTo(other, now)
			case action < 12 || len(e.inbox) == 0:
				now = now.Add(30 * time.Millisecond)
			case action < 13:
				e.inbox = e.inbox[1:]
			case action < 15:
				e.receive(random.IntN(len(e.inbox)), action == 13, now)
			default:
				e.receive(0, false, now)
			}
			if e.wrote-other.got > windowBytes {
				t.Fatalf("seed %d: %d bytes are under way", seed, e.wrote-other.got)
			}
		}
		// Whatever was on its way is lost too, the frame that opens a window included.
		ends[0].inbox, ends[1].inbox = nil, nil
		for step := range 1000 {
			e, other := ends[step%2], ends[1-step%2]
			for now = now.Add(10 * time.Millisecond); len(e.inbox) > 0; {
				e.receive(0, false, now)
			}
			e.readSome(t, buffer)
			e.sendTo(other, now)
		}
		for i, e := range ends {
			if e.got != ends[1-i].wrote || e.room() == 0 || e.unacked.Len() > 0 || !e.deadline().IsZero() {
				t.Errorf("seed %d: read %d of %d, with room for %d, and due at %v", seed, e.got, ends[1-i].wrote, e.room(), e.deadline())
			}
		}
	}
}
