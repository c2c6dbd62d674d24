package broker

import (
	"bytes"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// added lists the connection for the worker's next Flush. The outbox is locked.
func (c *Conn) added(w *Worker) {
	flush, pressing := c.out.Added()
	w.Grow(c.out.TakeGrowth())
	if w.pressing = w.pressing || pressing; flush {
		w.unflushed = append(w.unflushed, c)
	}
}

// reply sends an encoded packet other than a PUBLISH.
func (c *Conn) reply(w *Worker, encoded []byte) {
	if len(encoded) == 0 {
		return
	}
	if c.trace != nil {
		c.trace.Sent(bytes.Clone(encoded), c.version) // so that the caller's buffer stays on its stack
	}
	w.counts.ControlSent++
	w.sendReceipts()
	c.addReplies(w, encoded)
}

func (c *Conn) addReplies(w *Worker, encoded []byte) {
	c.out.Lock()
	if c.out.Full() {
		c.excessBytes.Add(int32(len(encoded)))
	}
	c.out.Add(encoded)
	c.added(w)
	c.out.Unlock()
}

func (c *Conn) acknowledge(w *Worker, kind packet.Type, packetID uint16, reason packet.Reason) {
	var buffer [packet.MaxAckSize]byte
	c.reply(w, packet.Ack{Type: kind, PacketID: packetID, Reason: reason}.Append(buffer[:0], c.version))
}

// receipt is acknowledge for a PUBLISH that is being received. Those of one read
// reach the outbox together, before any other reply and before the state lock is released.
func (c *Conn) receipt(w *Worker, kind packet.Type, packetID uint16, reason packet.Reason) {
	if c.trace != nil {
		c.acknowledge(w, kind, packetID, reason)
		return
	}
	w.counts.ControlSent++
	w.receiptsFor, w.receipts = c, packet.Ack{Type: kind, PacketID: packetID, Reason: reason}.Append(w.receipts, c.version)
}

func (w *Worker) sendReceipts() {
	if c := w.receiptsFor; c != nil {
		c.addReplies(w, w.receipts)
		w.receiptsFor, w.receipts = nil, w.receipts[:0]
	}
}

// hold keeps back all further output until everything done so far is stored.
func (c *Conn) hold(w *Worker) {
	b := w.broker
	if b.store == nil {
		return
	}
	c.out.Lock()
	first := c.out.HoldFor(b.commits.Open())
	c.out.Unlock()
	if first {
		b.changes.addHolder(c)
		w.commitNow = true
	}
}

// holdForCluster keeps back all further output until every other node knows what has
// been done so far. Then it calls then, if there is one.
func (c *Conn) holdForCluster(w *Worker, then func(*Worker)) {
	if w.cluster == nil {
		return
	}
	o, waiting := &c.out, w.broker.changes.behindBarrier
	o.Lock()
	o.RaiseBarrier()
	o.Unlock()
	waiting[c] = struct{}{}
	w.cluster.Barrier(func(w *Worker) {
		o.Lock()
		if o.LiftBarrier() {
			delete(waiting, c)
		}
		o.Unlock()
		if c.Writable(w); then != nil {
			then(w)
		}
	})
}

// Writable tells the broker that the link may take more than it last did.
func (c *Conn) Writable(w *Worker) {
	c.out.Lock()
	if c.out.Pending() {
		c.added(w)
	}
	c.out.Unlock()
}

// refill goes on with whatever waited for room in the outbox.
func (c *Conn) refill(w *Worker) {
	if c.excessBytes.Swap(0) > 0 {
		c.link.Resume()
	}
	if c.phase == online {
		c.client.serve(w)
	}
}

// closeOutput closes the link once what has been added is written.
func (c *Conn) closeOutput(w *Worker) {
	if c.partial.lease.End(); c.client != nil {
		w.keepSessions(-c.lastingBytes())
	}
	c.out.Lock()
	c.out.Close()
	c.added(w)
	c.out.Unlock()
}
