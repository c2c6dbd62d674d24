package mqtttest

import (
	"math"

	"github.com/eclipse/paho.golang/packets"
)

// An Option changes a CONNECT, which otherwise asks for a clean session with no
// keep-alive. Its Properties and WillProperties are never nil.
type Option = func(*packets.Connect)

// Persistent resumes the session, and keeps it for good.
func Persistent(c *packets.Connect) { Expiry(math.MaxUint32)(c) }

// Expiry resumes the session, and in MQTT 5 keeps it for so long.
func Expiry(seconds uint32) Option {
	return func(c *packets.Connect) { c.CleanStart, c.Properties.SessionExpiryInterval = false, &seconds }
}

// CleanStart discards the old session. In MQTT 5 it may follow [Persistent].
func CleanStart(c *packets.Connect) { c.CleanStart = true }

// KeepAlive sets the keep-alive. The client still sends no ping unasked.
func KeepAlive(seconds uint16) Option {
	return func(c *packets.Connect) { c.KeepAlive = seconds }
}

// Login gives a user name and a password.
func Login(user, password string) Option {
	return func(c *packets.Connect) {
		c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = true, user, true, []byte(password)
	}
}

// Will leaves a will.
func Will(topic, payload string, qos byte) Option {
	return func(c *packets.Connect) {
		c.WillFlag, c.WillTopic, c.WillMessage, c.WillQOS = true, topic, []byte(payload), qos
	}
}

// WillDelay delays the will, in MQTT 5.
func WillDelay(seconds uint32) Option {
	return func(c *packets.Connect) { c.WillProperties.WillDelayInterval = &seconds }
}

// ReceiveMaximum bounds the client's unacknowledged messages, in MQTT 5.
func ReceiveMaximum(count uint16) Option {
	return func(c *packets.Connect) { c.Properties.ReceiveMaximum = &count }
}

// Hello returns the CONNECT that a client of this version would send.
func (v Version) Hello(clientID string, options ...Option) *packets.Connect {
	hello := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: byte(v), ClientID: clientID, CleanStart: true,
		Properties: new(packets.Properties), WillProperties: new(packets.Properties),
	}
	if v == V31 {
		hello.ProtocolName = "MQIsdp"
	}
	for _, option := range options {
		option(hello)
	}
	return hello
}

// TryConnect sends CONNECT and returns the CONNACK's code, whatever it is.
func (c *Client) TryConnect(clientID string, options ...Option) (reason byte) {
	c.t.Helper()
	c.ID = clientID
	c.Send(c.Version.Hello(clientID, options...))
	c.Connack = Expect[*packets.Connack](c)
	return c.Connack.ReasonCode
}

// Connect sends CONNECT and expects to be accepted. It returns c.
func (c *Client) Connect(clientID string, options ...Option) *Client {
	c.t.Helper()
	if reason := c.TryConnect(clientID, options...); reason != 0 {
		c.fatalf("refused with 0x%02X %s", reason, c.Connack.Properties.ReasonString)
	}
	return c
}

// Disconnect says goodbye, and waits for the broker to close the connection
// and to settle. What it has not read is thrown away.
func (c *Client) Disconnect() {
	c.t.Helper()
	c.Send(new(packets.Disconnect))
	c.Drain()
	c.Close()
	if c.broker != nil {
		c.broker.Settle()
	}
}
