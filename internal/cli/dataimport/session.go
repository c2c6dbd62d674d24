package dataimport

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func (c *conversion) writeSession(each *client) error {
	if each.leftOut != "" {
		return c.file.Outgoing(each.saved, func(d mosquittodb.Delivery) error {
			if d.State != mosquittodb.AwaitsPubcomp {
				c.leaveOut(KindQueued, sessionLeftOut, "", 1)
			}
			return nil
		})
	}
	c.Sessions++
	c.Subscriptions += each.subscriptions.Len()
	c.counters.LastSession++
	s := &session.Session{Key: session.Key(c.counters.LastSession), Record: each.record}
	c.batch.PutRecord(s.Key, &s.Record, nil)
	for _, subscription := range each.subscriptions.Asked() {
		c.batch.PutSubscription(s.Key, subscription)
	}
	for _, d := range each.saved.Incoming {
		s.Receive(d.PacketID)
	}
	c.open = s
	if err := c.writeMessages(each); err != nil {
		return err
	}
	s.Save(c.batch, &c.progress, 0)
	c.open = nil
	return c.grow(recordBytes * int64(1+each.subscriptions.Len()))
}

func (c *conversion) writeMessages(each *client) error {
	inFlight := make(map[uint16]bool)
	err := c.file.Outgoing(each.saved, func(d mosquittodb.Delivery) error {
		// Mosquitto numbers messages as it queues them, so a long queue has each packet id several times.
		flies := d.State != mosquittodb.Queued && !inFlight[d.PacketID]
		if flies {
			inFlight[d.PacketID] = true
		}
		if d.State == mosquittodb.AwaitsPubcomp {
			if flies {
				c.keepPacketID(d.PacketID)
			}
			return nil
		}
		m, why, err := c.load(d.Message)
		if err != nil {
			return err
		}
		entry := &session.Entry{Message: m, QoS: d.QoS, Retain: d.Retain}
		if d.SubscriptionID != 0 {
			entry.Via = &session.Via{SubscriptionIDs: []uint32{d.SubscriptionID}}
		}
		if flies && why == "" { // Once it has been sent, it does not expire.
			c.InFlight++
			entry.Seq = c.open.Queue.TakeSeq()
			c.open.Window.AddAs(entry, d.PacketID)
			return c.grow(m.Size())
		}
		if flies && d.QoS == 2 {
			c.keepPacketID(d.PacketID)
		}
		return c.enqueue(entry, why)
	})
	for i := 0; i < len(each.routed) && err == nil; i++ {
		r := each.routed[i]
		var m *message.Message
		if m, _, err = c.load(r.number); err == nil {
			m.Shared = true // Nothing says how many others have it, and for one it costs little.
			err = c.enqueue(&session.Entry{Message: m, Via: r.via, QoS: r.qos, Retain: r.retain}, "")
		}
	}
	return err
}

// keepPacketID has the client sent a PUBREL. Without that it would take a new message with this id for a repeat.
func (c *conversion) keepPacketID(id uint16) {
	window := &c.open.Window
	window.AddAs(&session.Entry{Message: new(message.Message), QoS: 2}, id)
	window.Release(window.Len() - 1)
}

// enqueue takes the reason, if there is one already, for which the message is left out.
func (c *conversion) enqueue(entry *session.Entry, why Reason) error {
	if why = cmp.Or(why, c.expiryOf(entry.Message)); why == "" && entry.QoS == 0 {
		why = qosZero
	}
	if why != "" {
		c.leaveOut(KindQueued, why, entry.Message.Topic, 1)
		return nil
	}
	c.Queued++
	c.open.Queue.Push(entry)
	return c.grow(entry.Message.Size())
}
