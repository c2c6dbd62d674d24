// Package definition has what operators write to define a connector, in the settings' file or
// through the API, and checks it. Both take the same fields, and the JSON form is also stored.
// It reads no file and opens no connection.
package definition

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Bridge connects this broker to another, as that one's client. A field that is left out has
// its default.
type Bridge struct {
	// ID names it here. Its session's client id is $bridge/ID.
	ID string `json:"id,omitempty" toml:"id"`
	// URL is mqtt://, mqtts://, ws:// or wss://, with one HOST:PORT or several between commas.
	URL    string  `json:"url" toml:"url"`
	Topics []Topic `json:"topics" toml:"topics"`

	// ClientID is its id on the other side. If it is empty, the bridge keeps the one that it has,
	// or gets one that no other site has.
	ClientID string   `json:"client-id,omitempty" toml:"client-id,omitempty"`
	Protocol Protocol `json:"protocol,omitempty" toml:"protocol,omitempty"`
	Login
	TLS

	// PreferFirst has it go back to the first address once that takes connections again.
	PreferFirst bool `json:"prefer-first,omitempty" toml:"prefer-first,omitempty"`
	// BindAddress is the IP address from which it connects.
	BindAddress string          `json:"bind-address,omitempty" toml:"bind-address,omitempty"`
	KeepAlive   limits.Duration `json:"keep-alive,omitempty" toml:"keep-alive,omitempty"`
	// MinBackoff and MaxBackoff are the first and the longest wait between two attempts to connect.
	MinBackoff limits.Duration `json:"min-backoff,omitempty" toml:"min-backoff,omitempty"`
	MaxBackoff limits.Duration `json:"max-backoff,omitempty" toml:"max-backoff,omitempty"`

	// CleanStart has the other side keep nothing for the bridge while it is away.
	CleanStart bool `json:"clean-start,omitempty" toml:"clean-start,omitempty"`
	// SessionExpiry is how long an MQTT 5 broker keeps it otherwise; zero is for good.
	SessionExpiry limits.Duration `json:"session-expiry,omitempty" toml:"session-expiry,omitempty"`
	// PlainClient keeps it from telling an MQTT 3 broker that it is a bridge.
	PlainClient bool `json:"plain-client,omitempty" toml:"plain-client,omitempty"`

	// MaxInFlight and MaxPacketSize are limits of the other side's that it does not announce.
	MaxInFlight   int         `json:"max-in-flight,omitempty" toml:"max-in-flight,omitempty"`
	MaxPacketSize limits.Size `json:"max-packet-size,omitempty" toml:"max-packet-size,omitempty"`
	// ClearRetain sends messages without their retain flag.
	ClearRetain bool `json:"clear-retain,omitempty" toml:"clear-retain,omitempty"`

	// Notifications says where the bridge publishes its state, and NotificationTopic under which
	// topic. The default is $SYS/broker/connection/CLIENT-ID/state.
	Notifications     Notifications `json:"notifications,omitempty" toml:"notifications,omitempty"`
	NotificationTopic string        `json:"notification-topic,omitempty" toml:"notification-topic,omitempty"`

	// TakeOverSession is the client id of an absent session here, which a new bridge makes its
	// own, with its queue. That is how it gets the backlog of a Mosquitto's bridge.
	TakeOverSession string `json:"take-over-session,omitempty" toml:"take-over-session,omitempty"`
}

// A Protocol is a version of MQTT. The empty one is MQTT 5, or 3.1.1 if the other side refuses that.
type Protocol string

// The protocols.
const (
	MQTT5   Protocol = "5"
	MQTT311 Protocol = "3.1.1"
	MQTT31  Protocol = "3.1"
)

// Notifications are the brokers on which a bridge publishes its state. Empty is both.
type Notifications string

// The choices.
const (
	NotifyBoth  Notifications = "both"
	NotifyLocal Notifications = "local"
	NotifyOff   Notifications = "off"
)

// The defaults and limits of a bridge.
const (
	DefaultKeepAlive  = 30 * time.Second
	DefaultMinBackoff = 100 * time.Millisecond
	DefaultMaxBackoff = 10 * time.Second
	// MostInFlight is the most messages that a bridge has under way.
	MostInFlight = 16384
	MostTopics   = 256

	maxIDBytes   = 256
	maxNameBytes = 4096
)

// CheckID refuses what cannot be a connector's id.
func CheckID(id string) error {
	if id == "" || len(id) > maxIDBytes || !plainText(id) || strings.TrimSpace(id) != id || strings.ContainsAny(id, "/+#") {
		return wrong("id", " is 1 to %d bytes of text, with no /, + or #, no control characters and no space at either end", maxIDBytes)
	}
	return nil
}

func plainText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsRune(text, 0) && !packet.HasControl(text)
}

// Check says what is wrong with the definition, and names the field. It quotes no secret.
func (b *Bridge) Check() error {
	if err := CheckID(b.ID); err != nil {
		return err
	}
	remote, err := ParseRemote(b.URL)
	if err != nil {
		return wrong("url", ": %w", err)
	}
	if !remote.Secure() && b.TLS != (TLS{}) {
		return Blame("url", fmt.Errorf("the tls- fields have no effect on %s://; use mqtts:// or wss://", remote.Scheme))
	}
	return cmp.Or(b.checkTopics(), CheckFiles(&b.Login, &b.TLS), b.checkLogin(remote), b.TLS.check(), b.checkNames(), b.checkNumbers())
}

// CheckBeside is Check for a bridge that is to run with others.
func (b *Bridge) CheckBeside(others []Bridge) error {
	if err := b.Check(); err != nil {
		return err
	}
	for i := range others {
		switch other := &others[i]; {
		case other.ID == b.ID:
			return Blame("id", errors.New("another bridge has this id"))
		case b.TakeOverSession != "" && other.TakeOverSession == b.TakeOverSession:
			return wrong("take-over-session", " is also that of the bridge %.80q, and only one can have the session", other.ID)
		}
	}
	return nil
}

func (b *Bridge) checkTopics() error {
	if len(b.Topics) == 0 || len(b.Topics) > MostTopics {
		return wrong("topics", ` lists 1 to %d filters, such as { filter = "data/#", direction = "out" }`, MostTopics)
	}
	for i, t := range b.Topics {
		if err := t.check(); err != nil {
			return wrongItem("topics", i, err)
		}
	}
	return nil
}

func (b *Bridge) checkLogin(remote Remote) error {
	if remote.Login != (Login{}) && (b.User != "" && remote.Login.User != "" || remote.Login.Password != "" && b.Password+b.PasswordFile != "") {
		return Blame("url", errors.New("the login is given twice; leave it out of url"))
	}
	if b.User+remote.Login.User == "" && b.Password+b.PasswordFile+remote.Login.Password != "" && b.Protocol != MQTT5 {
		return errors.New(`a password with no user needs protocol = "5"`)
	}
	if !utf8.ValidString(b.Password) { // which the stored JSON would change
		return wrong("password", " is UTF-8 text; other bytes can be written in url, as %%XX")
	}
	return b.Login.check()
}

func (b *Bridge) checkNames() error {
	for _, field := range [][2]string{{"client-id", b.ClientID}, {"take-over-session", b.TakeOverSession}, {"notification-topic", b.NotificationTopic}} {
		if len(field[1]) > maxNameBytes || !plainText(field[1]) {
			return wrong(field[0], " is up to %d bytes of text, with no control characters", maxNameBytes)
		}
	}
	if _, err := netip.ParseAddr(b.BindAddress); err != nil && b.BindAddress != "" {
		return wrong("bind-address", " %.80q is not an IP address", b.BindAddress)
	}
	if err := topic.CheckName(cmp.Or(b.NotificationTopic, "default"), math.MaxInt); err != nil {
		return wrong("notification-topic", ": %w", err)
	}
	if strings.ContainsAny(b.ClientID, "+#") && b.NotificationTopic == "" && b.Notifications != NotifyOff {
		return wrong("client-id", ` holds a wildcard, so it cannot be a part of the state's topic; set notification-topic, or notifications = "off"`)
	}
	if p := b.Protocol; p != "" && p != MQTT5 && p != MQTT311 && p != MQTT31 {
		return wrong("protocol", ` is "5", "3.1.1" or "3.1", not %.80q`, p)
	}
	if n := b.Notifications; n != "" && n != NotifyBoth && n != NotifyLocal && n != NotifyOff {
		return wrong("notifications", ` is "both", "local" or "off", not %.80q`, n)
	}
	return nil
}

func (b *Bridge) checkNumbers() error {
	seconds := func(d limits.Duration, most time.Duration) bool {
		return d >= 0 && time.Duration(d) <= most*time.Second && time.Duration(d)%time.Second == 0
	}
	first, most := b.Backoff()
	switch {
	case !seconds(b.KeepAlive, math.MaxUint16):
		return wrong("keep-alive", " is 1 to %d whole seconds", math.MaxUint16)
	case !seconds(b.SessionExpiry, math.MaxUint32):
		return wrong("session-expiry", " is 1 to %d whole seconds", uint32(math.MaxUint32))
	case first < time.Millisecond || most < first || most > 24*time.Hour:
		return wrong("min-backoff", " and max-backoff are from 1ms to 24h, and the first is not the longer")
	case b.MaxInFlight < 0 || b.MaxInFlight > MostInFlight:
		return wrong("max-in-flight", " is 1 to %d", MostInFlight)
	case b.MaxPacketSize != 0 && (b.MaxPacketSize < 64 || b.MaxPacketSize > 256*limits.MiB):
		return wrong("max-packet-size", " is from 64 bytes to 256MiB")
	}
	return nil
}

// Backoff returns the first and the longest wait. A default gives way to the field that is set.
func (b *Bridge) Backoff() (first, most time.Duration) {
	most = cmp.Or(time.Duration(b.MaxBackoff), max(DefaultMaxBackoff, time.Duration(b.MinBackoff)))
	return cmp.Or(time.Duration(b.MinBackoff), min(DefaultMinBackoff, most)), most
}

// Files points at the fields that name local files, whether they are set or not.
func (b *Bridge) Files() []*string { return []*string{&b.PasswordFile, &b.CA, &b.Cert, &b.Key} }

// Clone returns a copy that shares nothing.
func (b Bridge) Clone() Bridge {
	b.Topics = slices.Clone(b.Topics)
	for i, t := range b.Topics {
		if t.QoS != nil {
			b.Topics[i].QoS = new(*t.QoS)
		}
	}
	return b
}

// CloneAll is Clone for a list.
func CloneAll[Definition interface{ Clone() Definition }](all []Definition) (copies []Definition) {
	for _, one := range all {
		copies = append(copies, one.Clone())
	}
	return copies
}

// Public is the definition without its secrets.
func (b Bridge) Public() Bridge {
	remote, _ := ParseRemote(b.URL) // one that is unsound is left out, since it may hold a password
	b.URL, b.User, b.Password, b.KeyPEM = remote.String(), cmp.Or(b.User, remote.Login.User), "", ""
	return b
}
