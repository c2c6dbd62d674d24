package broker

import "github.com/heirmq/heirmq/internal/mqtt/packet"

// Claim returns nil once the connection holds its client id, across the cluster.
func (c *Conn) Claim(w *Worker) error {
	if w.cluster == nil {
		return nil
	}
	if refusal := w.broker.CheckServing(w.now); refusal != nil {
		return refusal
	}
	if c.login.claim == nil {
		c.login.claim = w.cluster.Claim(c, c.login.clientID)
	}
	if !c.login.claim.Held() {
		return c.pause()
	}
	return nil
}

// abandoned reports whether the client has hung up after its CONNECT, which would take a session. It
// may have given up on this node and gone on through another, and that session is then the newer.
func (c *Conn) abandoned(w *Worker, connect packet.Frame) bool {
	link, knows := c.link.(interface{ EndsAfter(unread int) bool })
	return knows && c.login.claim != nil && w.broker.Find(c.login.clientID) != nil && link.EndsAfter(connect.Size())
}

// Fetch follows Claim, and returns nil once no other node has the client's session.
func (c *Conn) Fetch(w *Worker, cleanStart bool) error {
	b, login := w.broker, c.login
	if login.claim == nil {
		return nil
	}
	old := b.Find(login.clientID)
	if old != nil && old.local != nil && cleanStart { // an earlier connection may have fetched it, and gone
		old.local.Settle(w, nil)
		old = b.Find(login.clientID)
	}
	if old == nil || old.remote == nil {
		return nil
	}
	if refusal := login.claim.Fetch(w, old.remote, cleanStart); refusal != nil {
		return refusal
	}
	return c.pause()
}

// EndClaim lets the next in line have the client id, here or elsewhere.
func (c *Conn) EndClaim(w *Worker) {
	login := c.login
	if c.phase == online {
		c.login = nil
	}
	if login != nil && login.claim != nil {
		claim := login.claim
		login.claim = nil
		claim.End(w)
	}
}
