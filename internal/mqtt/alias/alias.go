// Package alias owns the topic aliases of a connection.
package alias

import (
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxAliasedBytes is the longest topic that the broker gives an alias, which
// bounds the memory of the outgoing table.
const maxAliasedBytes = 1 << 10

// A Table has one connection's topic aliases, which end with it [MQTT-3.3.2-7].
type Table struct {
	in            map[uint16]string
	out           map[string]uint16
	MaxIn, MaxOut uint16
}

// Resolve notes or looks up the alias of a PUBLISH from the client.
func (a *Table) Resolve(p *packet.Publish) error {
	if p.Alias > a.MaxIn { // [MQTT-3.3.2-9]
		return packet.Errorf(packet.TopicAliasInvalid, "topic alias %d is over the limit of %d", p.Alias, a.MaxIn)
	}
	known := a.in[p.Alias]
	switch {
	case p.Topic == "" && known == "":
		return packet.Errorf(packet.ProtocolError, "topic alias %d has not been set", p.Alias)
	case p.Topic == "":
		p.Topic = known
	case p.Topic != known:
		if a.in == nil {
			a.in = make(map[uint16]string)
		}
		a.in[p.Alias] = strings.Clone(p.Topic)
	}
	return nil
}

// Bytes is what the Topic Alias property can add to a packet, with the
// lengths that it may push over a byte's boundary.
const Bytes = 5

// Shorten gives a PUBLISH for the client an alias. The first topics keep theirs:
// evicting would only cost bytes for a client that cycles through more.
func (a *Table) Shorten(p *packet.Publish) {
	if alias, known := a.out[p.Topic]; known {
		p.Topic, p.Alias = "", alias
		return
	}
	if len(a.out) < int(a.MaxOut) && len(p.Topic) <= maxAliasedBytes {
		if a.out == nil {
			a.out = make(map[string]uint16)
		}
		p.Alias = uint16(len(a.out) + 1)
		a.out[strings.Clone(p.Topic)] = p.Alias
	}
}
