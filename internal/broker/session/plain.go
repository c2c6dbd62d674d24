package session

import "cmp"

// In a cluster a session is either plain or named. The other nodes know a named one, and address
// messages to it. Of the plain ones they know only their shard's routes, and that shard finds who
// gets a message. A message says which Version of the routes its sender had, so that a session
// which changes from one kind to the other gets it in exactly one of the two ways.

// A Version counts what a shard has told the others of its routes and named sessions.
type Version struct {
	Incarnation uint64 `json:"incarnation,omitempty"`
	Seq         uint64 `json:"seq,omitempty"`
}

// Before reports whether v is the earlier one.
func (v Version) Before(other Version) bool {
	return cmp.Or(cmp.Compare(v.Incarnation, other.Incarnation), cmp.Compare(v.Seq, other.Seq)) < 0
}

// A Span is the versions of one shard's routes that stand for a session. It never changes.
type Span struct {
	Shard uint32  `json:"shard"`
	From  Version `json:"from,omitzero"`
	// Until is zero while the session is plain. Moves is that of its id when it was named.
	Until Version `json:"until,omitzero"`
	Moves uint32  `json:"moves,omitempty"`
}

// Covers reports whether a version of a shard's routes stands for the session. The span may be nil.
func (s *Span) Covers(shard uint32, v Version) bool {
	return s != nil && s.Shard == shard && !v.Before(s.From) && (s.Until == Version{} || v.Before(s.Until))
}

// Plain reports whether the session is one of a cluster's that the other nodes do not know.
func (r *Record) Plain() bool { return r.Routed != nil && r.Routed.Until == Version{} }

// RoutedID is the id that the session had during its span, which it must have.
func (r *Record) RoutedID() ID {
	if r.Plain() {
		return r.SessionID
	}
	return ID{Born: r.SessionID.Born, Shard: r.SessionID.Shard, Moves: r.Routed.Moves}
}
