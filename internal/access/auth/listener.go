package auth

import (
	"encoding/binary"
	"slices"
)

// ListenerSettings describe one of a node's listeners.
type ListenerSettings struct {
	// URL has no options.
	URL string
	// Place tells the listener from every other, on any node. Port, or at least Scheme, is what
	// its counterparts on other nodes are likely to have in common with it.
	Place, Port, Scheme string
	// Options spells those of its own options on which rights depend.
	Options string
	// Settings is nil if they are the global ones. Listeners with the same pointer share a Policy.
	Settings *Settings
}

// A ListenerKey is what a session keeps of the listener through which it last connected. It
// is stored, and has to find a listener after the options have been edited, and on a node
// with other ports. So it has a digest of each of the things that may have stayed:
//
//	place (16 bits) | scheme (8 bits) | port (16 bits) | options (24 bits)
//
// It is zero for a session that came through no listener.
type ListenerKey uint64

const (
	placeBits   ListenerKey = 0xFFFF_00_0000_000000
	schemeBits  ListenerKey = 0x0000_FF_0000_000000
	portBits    ListenerKey = 0x0000_00_FFFF_000000
	optionsBits ListenerKey = 0x0000_00_0000_FFFFFF
)

func (s *ListenerSettings) key() ListenerKey {
	return keyPart(s.Place, placeBits) | keyPart(s.Scheme, schemeBits) | keyPart(s.Port, portBits) | keyPart(s.Options, optionsBits)
}

// keyPart is zero for no text, and only then.
func keyPart(text string, bits ListenerKey) ListenerKey {
	if text == "" {
		return 0
	}
	sum := digest(nil, text)
	return max(ListenerKey(binary.BigEndian.Uint64(sum[:]))&bits, bits&-bits)
}

type listener struct {
	url    string
	key    ListenerKey
	policy *Policy
}

// On returns the Policy of the listener by which a client has come. Like the other methods
// in this file, it is for the global Policy.
func (p *Policy) On(channel *Channel) *Policy { return p.listenerOn(channel).policy }

// KeyOn returns the key of that listener.
func (p *Policy) KeyOn(channel *Channel) ListenerKey { return p.listenerOn(channel).key }

// URLOn returns the URL of that listener; empty if the client came through none.
func (p *Policy) URLOn(channel *Channel) string { return p.listenerOn(channel).url }

func (p *Policy) listenerOn(channel *Channel) listener {
	if channel.Listener == 0 {
		return listener{policy: p}
	}
	return p.listeners[channel.Listener-1]
}

// Of returns the Policy for a session with this key. If this node has no such listener, that
// is one which neither allows nor denies anything, so that the session's messages wait.
func (p *Policy) Of(key ListenerKey) *Policy {
	if l, found := p.find(key); found {
		return l.policy
	}
	return undecided()
}

// Renew returns the key that the listener has here and now, so that it is found after the next change too.
func (p *Policy) Renew(key ListenerKey) (_ ListenerKey, found bool) {
	l, found := p.find(key)
	return l.key, found
}

func (p *Policy) find(key ListenerKey) (_ listener, found bool) {
	if key == 0 {
		return listener{policy: p}, true
	}
	if key == UnknownListener {
		return listener{key: key, policy: p}, false
	}
	if key.PortOnly() {
		return p.findByPort(key)
	}
	for _, bits := range [...]ListenerKey{placeBits | portBits | optionsBits, placeBits | portBits, portBits | optionsBits, portBits, optionsBits} {
		if key&optionsBits == 0 { // which says too little by itself
			bits |= schemeBits
		}
		matches := func(l listener) bool { return (l.key^key)&bits == 0 }
		first := slices.IndexFunc(p.listeners, matches)
		if first < 0 {
			continue
		}
		// Several addresses may have one port, each with rights of its own.
		differs := func(l listener) bool { return matches(l) && (l.key^p.listeners[first].key)&optionsBits != 0 }
		if !slices.ContainsFunc(p.listeners[first+1:], differs) {
			return p.listeners[first], true
		}
	}
	// A listener of its scheme may be the same one, with another port and new options.
	kin := func(l listener) bool { return (l.key^key)&schemeBits == 0 }
	return listener{key: key, policy: p}, key&optionsBits == 0 && !slices.ContainsFunc(p.listeners, kin)
}

// policies lists the global one and the listeners', each once.
func (p *Policy) policies() []*Policy {
	all := []*Policy{p}
	for _, l := range p.listeners {
		if !slices.Contains(all, l.policy) {
			all = append(all, l.policy)
		}
	}
	return all
}

// Anywhere reports whether something holds for the global Policy or for any listener's.
func (p *Policy) Anywhere(holds func(*Policy) bool) bool {
	return holds(p) || slices.ContainsFunc(p.listeners, func(l listener) bool { return holds(l.policy) })
}

// KeepsSessionFrom reports whether a client on this channel is refused the session of another user.
// Claimed says that the session's user was only a name that its client gave.
func (p *Policy) KeepsSessionFrom(channel *Channel, claimed bool) bool {
	on := p.On(channel)
	return !on.sessionsAcrossUsers && (on.ChecksLogins() || !claimed && p.Anywhere((*Policy).ChecksLogins))
}
