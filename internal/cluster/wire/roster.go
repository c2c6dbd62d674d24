package wire

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An Update tells what others need to know of a session, to route to it and to
// choose successors.
type Update struct {
	ID session.ID `json:"seat"`
	// Gone is set if the seat is no more.
	Gone bool `json:"gone,omitempty"`
	// Whole is set if Put lists all of its subscriptions.
	Whole    bool           `json:"whole,omitempty"`
	Identity Identity       `json:"identity,omitzero"`
	Presence Presence       `json:"presence,omitzero"`
	Put      []Subscription `json:"put,omitempty"`
	Drop     []string       `json:"drop,omitempty"`
}

// An Identity is what still holds of a session while its node is down.
type Identity struct {
	ClientID string `json:"client"`
	User     string `json:"user,omitempty"`
	// Durable sessions outlive their node's process.
	Durable    bool `json:"durable,omitempty"`
	Persistent bool `json:"persistent,omitempty"`
	Ended      bool `json:"ended,omitempty"`
	// ReplacedAt is when its client started another, and Closed says that its
	// filters have since stopped collecting.
	ReplacedAt message.Time `json:"replaced_at,omitempty"`
	Closed     bool         `json:"closed,omitempty"`
}

// Presence is what holds only while its node is up.
type Presence struct {
	Online   bool           `json:"online,omitempty"`
	Address  netip.AddrPort `json:"address,omitzero"`
	Embedded bool           `json:"embedded,omitempty"`
	// Offers is set if it can inherit, and Wards counts the clients that it stands in for.
	Offers   bool `json:"offers,omitempty"`
	Covering int  `json:"wards,omitempty"`
	// Successor is the client that stands in for it.
	Successor string `json:"heir,omitempty"`
	// Owed and OwedBytes measure its backlog, if others steer by that.
	Owed      int   `json:"owed,omitempty"`
	OwedBytes int64 `json:"owed_bytes,omitempty"`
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
//	seat (16)            Identity
//	seat (16) | filter   Subscription
type Roster map[string][]byte

// Rows lists an update's changes to a roster, given the session's identity before it.
func (u *Update) Rows(before Identity) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if !u.Identity.Durable {
			return
		}
		seat, more := string(appendSeat(nil, u.ID)), true
		if u.Gone {
			more = yield(seat, nil)
		} else if u.Identity != before {
			more = yield(seat, Encode(u.Identity))
		}
		for i := 0; more && i < len(u.Put); i++ {
			more = yield(seat+u.Put[i].Filter, Encode(u.Put[i]))
		}
		for i := 0; more && i < len(u.Drop); i++ {
			more = yield(seat+u.Drop[i], nil)
		}
	}
}

// Updates reads a whole roster, oldest session first.
func (r Roster) Updates() (updates []Update, err error) {
	for _, key := range slices.Sorted(maps.Keys(r)) {
		var seat session.ID
		switch in, last := cryptobyte.String(key), len(updates)-1; {
		case !readSeat(&in, &seat):
			err = ErrMalformed
		case in.Empty():
			updates = append(updates, Update{ID: seat, Whole: true})
			err = json.Unmarshal(r[key], &updates[last+1].Identity)
		case last < 0 || updates[last].ID != seat:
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
