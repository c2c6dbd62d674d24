package wire

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An Announcement tells of changes to a shard's routes and named sessions. They take effect at one instant.
// The routes are most of what nodes say while clients connect, and so are not in JSON:
//
//	length (4) | the rest, as JSON | for each route: demands (1) | length (2) | filter
type Announcement struct {
	// Version is zero for a part of a roster.
	Version  session.Version `json:"version,omitzero"`
	Sessions []Update        `json:"sessions,omitempty"`
	Routes   routes.Changes  `json:"-"`
	Census   Census          `json:"census,omitzero"`
}

// Encode returns its payload.
func (a *Announcement) Encode() []byte {
	data := appendBytes(nil, Encode(a))
	for filter, demands := range a.Routes {
		data = appendText(append(data, byte(demands)), filter)
	}
	return data
}

// DecodeAnnouncement reads a payload. The filters of the routes point into it.
func DecodeAnnouncement(payload []byte) (a Announcement, err error) {
	var head []byte
	in := cryptobyte.String(payload)
	if !readBytes(&in, &head) {
		return a, ErrMalformed
	}
	if err := json.Unmarshal(head, &a); err != nil || in.Empty() {
		return a, err
	}
	const usualBytes = 24
	for a.Routes = make(routes.Changes, len(in)/usualBytes); !in.Empty(); {
		var demands byte
		var filter string
		if !in.ReadUint8(&demands) || !lendText(&in, &filter) {
			return a, ErrMalformed
		}
		a.Routes[filter] = routes.Demands(demands)
	}
	return a, nil
}

// A Census counts a shard's plain sessions, and says whether it can store more for any.
type Census struct {
	Sessions   int  `json:"sessions,omitempty"`
	Online     int  `json:"online,omitempty"`
	Persistent int  `json:"persistent,omitempty"`
	DiskFull   bool `json:"disk_full,omitempty"`
}

// A Routing is how far a node has heard a shard's announcements. It is stored with the roster.
type Routing struct {
	Version session.Version `json:"version,omitzero"`
	// Sparse is set if the shard's persistent sessions may be plain, and so are not in its roster.
	Sparse bool `json:"sparse,omitempty"`
}

// An Update tells what others need to know of a named session, to route to it and
// to choose successors.
type Update struct {
	ID session.ID `json:"seat"`
	// Gone is set if the session has ended, or has moved on and every node knows.
	Gone bool `json:"gone,omitempty"`
	// Plain is set besides if it has only become plain.
	Plain bool `json:"plain,omitempty"`
	// Whole is set if Put lists all of its subscriptions.
	Whole    bool             `json:"whole,omitempty"`
	Identity session.Identity `json:"identity,omitzero"`
	Presence session.Presence `json:"presence,omitzero"`
	Put      []Subscription   `json:"put,omitempty"`
	Drop     []string         `json:"drop,omitempty"`
}

// A ShardRoster is the durable sessions that a shard had when an incarnation of it ended.
type ShardRoster struct {
	Shard       uint32 `json:"shard"`
	Incarnation uint64 `json:"incarnation"`
	// Known is false in a question, and in the answer of a node that cannot tell yet.
	Known    bool     `json:"known,omitempty"`
	Sessions []Update `json:"sessions,omitempty"`
	Routing  Routing  `json:"routing,omitzero"`
}

// A Subscription is a [session.Subscription] in JSON.
type Subscription struct {
	Filter  string `json:"filter"`
	Options byte   `json:"options,omitempty"`
	ID      uint32 `json:"id,omitempty"`
	TagKeys string `json:"tag_keys,omitempty"`
}

// SubscriptionOf converts.
func SubscriptionOf(s session.Subscription) Subscription {
	return Subscription{Filter: s.Filter, Options: s.Byte(), ID: s.ID, TagKeys: s.TagKeys}
}

// Asked converts back.
func (s Subscription) Asked() session.Subscription {
	return session.Subscription{Filter: s.Filter, Options: packet.OptionsFromByte(s.Options), ID: s.ID, TagKeys: s.TagKeys}
}

// A Roster is the stored form of a shard's durable sessions, or of changes to
// them, in which nil deletes. A subscription has a row of its own, so that a
// change costs by its own size.
//
//	id (16)            Identity
//	id (16) | filter   Subscription
type Roster map[string][]byte

// Rows lists an update's changes to a roster, given the session's identity before it.
func (u *Update) Rows(before session.Identity) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if !u.Identity.Durable {
			return
		}
		id, more := string(appendSessionID(nil, u.ID)), true
		if u.Gone {
			more = yield(id, nil)
		} else if u.Identity != before {
			more = yield(id, Encode(u.Identity))
		}
		for i := 0; more && i < len(u.Put); i++ {
			more = yield(id+u.Put[i].Filter, Encode(u.Put[i]))
		}
		for i := 0; more && i < len(u.Drop); i++ {
			more = yield(id+u.Drop[i], nil)
		}
	}
}

// Updates reads a whole roster, oldest session first.
func (r Roster) Updates() (updates []Update, err error) {
	for _, key := range slices.Sorted(maps.Keys(r)) {
		var id session.ID
		switch in, last := cryptobyte.String(key), len(updates)-1; {
		case !readSessionID(&in, &id):
			err = ErrMalformed
		case in.Empty():
			updates = append(updates, Update{ID: id, Whole: true})
			err = json.Unmarshal(r[key], &updates[last+1].Identity)
		case last < 0 || updates[last].ID != id:
			err = ErrMalformed
		default:
			var s Subscription
			err = json.Unmarshal(r[key], &s)
			updates[last].Put = append(updates[last].Put, s)
		}
		if err != nil {
			return nil, fmt.Errorf("a roster's row %q: %w", key, err)
		}
	}
	return updates, nil
}
