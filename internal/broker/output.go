package broker

import (
	"math"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// added lists the connection for the worker's next Flush. The outbox is locked.
func (c *Conn) added(w *Worker) {
	if !c.out.listed {
		c.out.listed = true
		w.unflushed = append(w.unflushed, c)
	}
	if c.out.size >= pressingBytes {
		w.pressing = true
		c.out.brimming.Store(true)
	}
}

// reply sends an encoded packet other than a PUBLISH.
func (c *Conn) reply(w *Worker, encoded []byte) {
	if len(encoded) == 0 {
		return
	}
	if c.trace != nil {
		c.traceEncoded(encoded)
	}
	w.counts.controlSent++
	w.sendReceipts()
	c.addReplies(w, encoded)
}

func (c *Conn) addReplies(w *Worker, encoded []byte) {
	c.out.mu.Lock()
	if c.out.full() {
		c.excessBytes.Add(int32(len(encoded)))
	}
	c.out.add(encoded)
	c.added(w)
	c.out.mu.Unlock()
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
	w.counts.controlSent++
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
	j := &w.broker.journal
	if j.store == nil {
		return
	}
	c.out.mu.Lock()
	first := c.out.after != j.open
	c.out.after = j.open
	c.out.mu.Unlock()
	if first {
		j.addHolder(c)
		w.commitNow = true
	}
}

// starve notes that somebody waits for room in the outbox, unless it has room.
// It also reports whether that wait has just begun.
func (c *Conn) starve() (full, begun bool) {
	if !c.out.brimming.Load() {
		return false, false
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	full = c.out.full()
	c.out.brimming.Store(full)
	begun = full && !c.out.hungry
	c.out.hungry = c.out.hungry || full
	return full, begun
}

func (c *Conn) starved() bool {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.out.hungry
}

// Writable tells the broker that the link may take more than it last did.
func (c *Conn) Writable(w *Worker) {
	c.out.mu.Lock()
	if c.out.size > 0 || c.out.closing {
		c.added(w)
	}
	c.out.mu.Unlock()
}

// flush makes one write, from whichever goroutine has output for the
// connection, so that a delivery never waits for another thread to wake. It
// reports whether the outbox has found the room that somebody waits for.
func (c *Conn) flush(w *Worker) (fed bool) {
	o, j := &c.out, &w.broker.journal
	o.mu.Lock()
	o.listed = false
	if o.writing || o.closed {
		o.again = true
		o.mu.Unlock()
		return false
	}

	committed := j.committed.Load()
	vector, size := o.sendable(w.vector, committed, MaxVector, maxSendBytes)
	more := false
	if size > 0 {
		o.writing, o.again = true, false
		o.mu.Unlock()
		sent := c.link.Send(vector)
		o.mu.Lock()
		o.writing = false
		o.advance(sent)
		w.counts.bytesSent += uint64(sent)
		more = o.again || sent == size && (len(vector) == MaxVector || size == maxSendBytes)
	}
	w.vector = emptied(vector)

	held := o.tail != nil && (o.tail.after > committed || o.fences > 0) && !j.ended.Load()
	var rest [][]byte
	switch {
	case more:
		c.added(w)
	case o.closing && !held:
		rest, _ = o.sendable(nil, committed, math.MaxInt, math.MaxInt)
		o.closed, o.head, o.tail, o.size = true, nil, nil, 0
	}
	closed := o.closed
	if fed = o.hungry && !o.full(); fed {
		o.hungry = false
	}
	o.mu.Unlock()
	if closed {
		c.link.Close(rest)
	}
	return fed
}

// refill goes on with whatever waited for room in the outbox.
func (c *Conn) refill(w *Worker) {
	if c.excessBytes.Swap(0) > 0 {
		c.link.Resume()
	}
	if c.phase == online {
		w.serve(c.client)
	}
}

// closeOutput closes the link once what has been added is written.
func (c *Conn) closeOutput(w *Worker) {
	c.out.mu.Lock()
	c.out.closing = true
	c.added(w)
	c.out.mu.Unlock()
}
