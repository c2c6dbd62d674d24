package auth

import (
	"net/url"
	"strconv"
)

// A session that another broker has stored knows at most the number of its listener's port. Its key has
// that number in place of the port's digest, and nothing else but this mark.
const (
	portOnlyMark  = optionsBits
	portOnlyShift = 24
)

// UnknownListener is a key that finds none, so that the session's messages wait until its client connects.
const UnknownListener = placeBits | portOnlyMark

// KeyOfPort returns the key of whichever listener has this port, or of any listener for 0. It finds none if
// several fit and their rights differ.
func KeyOfPort(port uint16) ListenerKey { return ListenerKey(port)<<portOnlyShift | portOnlyMark }

// PortOnly reports whether KeyOfPort has made it.
func (k ListenerKey) PortOnly() bool { return k&^portBits == portOnlyMark }

func (p *Policy) findByPort(key ListenerKey) (match listener, found bool) {
	unmatched := listener{key: key, policy: p}
	for _, l := range p.listeners {
		switch {
		case key != KeyOfPort(0) && key != KeyOfPort(l.port()):
		case !found:
			match, found = l, true
		case (l.key^match.key)&optionsBits != 0:
			return unmatched, false
		}
	}
	if !found {
		return unmatched, false
	}
	return match, true
}

// port is 0 if it has none.
func (l listener) port() uint16 {
	address, err := url.Parse(l.url)
	if err != nil {
		return 0
	}
	port, _ := strconv.ParseUint(address.Port(), 10, 16)
	return uint16(port)
}
