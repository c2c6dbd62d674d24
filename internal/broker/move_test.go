package broker

import (
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// unheard stands for a cluster that has yet to take a moved session's queue.
type unheard struct{ Announcer }

func (unheard) Changed(*Worker)   {}
func (unheard) Forgotten(*Worker) {}
func (unheard) BacklogChanged()   {}
func (unheard) Serve(*Worker)     {}
func (unheard) Due(*Worker)       {}
func (unheard) Consuming() bool   { return false }

func (unheard) Relisted(*Worker, *Subscription, bool) {}

func TestASessionThatMovesWhileItsNodeJoinsKeepsItsQueue(t *testing.T) {
	r := newRig(t)
	r.join("pump", "a").fail()
	r.join("publisher").publish(&packet.Publish{QoS: 1, Payload: []byte("one")})

	b := r.worker.broker
	b.Update(func(w *Worker) {
		b.open = false
		c := b.Find("pump").local
		c.SessionID.Born, c.placement = 1, &placement{Announcer: unheard{}}
		newer := w.AddRemote(session.ID{Born: 2}, "pump", nil)
		newer.Update(w, session.Identity{ClientID: "pump", Durable: true, Persistent: true}, session.Presence{}, nil, nil)

		stub := c.Export(w, 2, unheard{}, func(*State) {}, func() {})
		if w.Open(); stub.Gone() || stub.Owed() != 1 {
			t.Errorf("the queue has %d messages, and gone is %t; want its one message", stub.Owed(), stub.Gone())
		}
	})
}
