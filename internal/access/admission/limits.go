// Package admission limits connections and their rates, and keeps the bans.
// It does no I/O and starts no goroutines; the time is passed in.
package admission

import (
	"net/netip"
	"time"
)

// Limits are what one user or one address may use. Zero is no limit. Anonymous
// clients have no user to be limited by, and Unix sockets no address.
type Limits struct {
	ConnectionsPerUser, ConnectionsPerAddress int
	// Rates are per second, and a whole second's worth may come at once.
	ConnectRatePerUser, ConnectRatePerAddress int
	PublishRatePerUser, PublishRatePerAddress int
	// A client that connects more than FlapCount times within FlapWindow is
	// banned for FlapBan. It takes all three.
	FlapCount           int
	FlapWindow, FlapBan time.Duration
}

func (l *Limits) needAccounts() bool {
	return max(l.ConnectionsPerUser, l.ConnectionsPerAddress,
		l.ConnectRatePerUser, l.ConnectRatePerAddress,
		l.PublishRatePerUser, l.PublishRatePerAddress) > 0
}

// CountsConnections reports whether any limit goes by the connections of a user, an address or a client id.
func (l *Limits) CountsConnections() bool {
	return max(l.ConnectionsPerUser, l.ConnectionsPerAddress, l.ConnectRatePerUser) > 0 || l.watchFlapping()
}

func (l *Limits) watchFlapping() bool {
	return l.FlapCount > 0 && l.FlapWindow > 0 && l.FlapBan > 0
}

// Who names a connection.
type Who struct {
	// User is empty for an anonymous client.
	ClientID, User string
	// Address is zero on a Unix socket.
	Address netip.Addr
}

// host is the address in the one form that limits and bans compare.
func (w Who) host() netip.Addr { return w.Address.Unmap().WithZone("") }
