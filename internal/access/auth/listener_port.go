package auth

import (
	"net/url"
	"strconv"
)

// A session that another broker has stored knows only the number of its listener's port. Its key has
// that number in place of the port's digest, and nothing else but this mark.
const (
	portOnlyMark  = optionsBits
	portOnlyShift = 24
)

// KeyOfPort returns the key of whichever listener has this port. For 0 it is a key that finds none,
// so that the session's messages wait until its client connects.
func KeyOfPort(port uint16) ListenerKey { return ListenerKey(port)<<portOnlyShift | portOnlyMark }

func (k ListenerKey) portOnly() bool { return k&^portBits == portOnlyMark }

// findByPort finds none if several addresses have the port, with different rights.
func (p *Policy) findByPort(key ListenerKey) (match listener, found bool) {
	if key == KeyOfPort(0) {
		return listener{key: key, policy: p}, false
	}
	port := strconv.FormatUint(uint64(key>>portOnlyShift), 10)
	for _, l := range p.listeners {
		switch address, err := url.Parse(l.url); {
		case err != nil || address.Port() != port:
		case !found:
			match, found = l, true
		case (l.key^match.key)&optionsBits != 0:
			return listener{key: key, policy: p}, false
		}
	}
	if !found {
		return listener{key: key, policy: p}, false
	}
	return match, true
}
