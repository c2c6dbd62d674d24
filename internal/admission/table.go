// Package admission limits connections and their rates, and keeps the bans.
package admission

import (
	"errors"
	"net/netip"
	"time"

	"github.com/heirmq/heirmq/internal/packet"
)

var errUnbuilt = errors.New("bans are not built yet")

// Limits are what one user or address may use. Zero is no limit.
type Limits struct {
	ConnectionsPerUser, ConnectionsPerAddress int
	ConnectRatePerUser, ConnectRatePerAddress int
	PublishRatePerUser, PublishRatePerAddress int
	FlapCount                                 int
	FlapWindow, FlapBan                       time.Duration
}

// Who names a connection.
type Who struct {
	ClientID, User string
	Address        netip.Addr
}

// A Ban keeps out one user, client id or address.
type Ban struct {
	ID        string    `json:"id"`
	User      string    `json:"user,omitempty"`
	ClientID  string    `json:"client,omitempty"`
	Address   string    `json:"address,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Automatic bool      `json:"automatic"`
}

// Validate says what is wrong with the ban.
func (b Ban) Validate() error { return errUnbuilt }

// Matches reports whether the ban covers a connection.
func (b Ban) Matches(Who) bool { return false }

// A Table is the state behind the limits. It enforces nothing yet.
type Table struct{}

// A Ticket is one live connection's place in the Table.
type Ticket struct{}

// New makes a Table.
func New(Limits) *Table { return &Table{} }

// SetLimits changes the limits. Then Enrol each live connection whose ticket is nil.
func (t *Table) SetLimits(Limits) {}

// Enrol counts a connection that is already live.
func (t *Table) Enrol(Who) *Ticket { return nil }

// Screen judges a connection before its login is checked.
func (t *Table) Screen(Who, time.Time) *packet.Error { return nil }

// Admit judges a connection after its login.
func (t *Table) Admit(Who, *Ticket, time.Time) (*Ticket, *packet.Error) { return nil, nil }

// Release gives a ticket back.
func (t *Table) Release(*Ticket) {}

// Publish takes one publish from the rates, or says how long to wait.
func (t *Ticket) Publish(time.Time) time.Duration { return 0 }

// AddBan adds a ban.
func (t *Table) AddBan(Ban, time.Time) (Ban, error) { return Ban{}, errUnbuilt }

// RemoveBan lifts a ban.
func (t *Table) RemoveBan(string) bool { return false }

// Bans lists the bans in force.
func (t *Table) Bans(time.Time) []Ban { return nil }

// Sweep forgets idle state, and returns the ids of bans that ended.
func (t *Table) Sweep(time.Time) []string { return nil }
