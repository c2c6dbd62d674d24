// Package users owns the list of who is connected under each user name.
package users

import (
	"github.com/tidwall/btree"
)

// A Table holds each named user's sessions that are online, by client id.
type Table[Session any] struct {
	byName btree.Map[string, *btree.Map[string, Session]]
}

// Of returns nil for a user with no connection. Only the table may change the result.
func (u *Table[Session]) Of(name string) *btree.Map[string, Session] {
	connections, _ := u.byName.Get(name)
	return connections
}

// Ascend visits the users by name.
func (u *Table[Session]) Ascend(from string, visit func(string, *btree.Map[string, Session]) bool) {
	u.byName.Ascend(from, visit)
}

// Add lists a session, unless its user has no name.
func (u *Table[Session]) Add(user, clientID string, s Session) {
	if user == "" {
		return
	}
	connections, known := u.byName.Get(user)
	if !known {
		connections = new(btree.Map[string, Session])
		u.byName.Set(user, connections)
	}
	connections.Set(clientID, s)
}

// Remove undoes Add.
func (u *Table[Session]) Remove(user, clientID string) {
	if connections, known := u.byName.Get(user); known {
		if connections.Delete(clientID); connections.Len() == 0 {
			u.byName.Delete(user)
		}
	}
}
