package broker

import (
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func TestAMessageThatHasFailedOnAnotherNodeIsSentAlone(t *testing.T) {
	r := newRig(t)
	member, publisher := r.join("member", "a"), r.join("publisher")
	expectOne := func(what string) {
		t.Helper()
		if got := member.read(); len(got) != 1 {
			t.Fatalf("got %q; want only %s", got, what)
		}
	}
	publisher.publish(&packet.Publish{QoS: 1})
	r.worker.broker.Update(func(w *Worker) {
		w.Begin(&message.Message{Topic: "a", QoS: 1}, 1)
		member.conn.client.Arrive(w, session.Entry{QoS: 1, Redelivered: true, History: &session.History{Failures: 2, Alone: true}}, nil)
	})
	expectOne("the first")
	publisher.publish(&packet.Publish{QoS: 1})
	member.acknowledge(packet.TypePuback, member.lastID)
	expectOne("the one that has failed")
	member.acknowledge(packet.TypePuback, member.lastID)
	expectOne("the last")
}
