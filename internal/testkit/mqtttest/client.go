package mqtttest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// A Client does only what its test says: it reads when asked to, and never
// acknowledges or pings by itself. It is for the test's own goroutine; another
// may write [Version.Encode]'s bytes to Conn.
type Client struct {
	Conn    net.Conn
	Version Version
	// ID and Connack are set by Connect.
	ID      string
	Connack *packets.Connack

	t      testing.TB
	broker *Endpoints // nil if it is not known
	input  *bufio.Reader
	lastID uint16
	// early holds the deliveries that came while a call waited for its answer.
	early []packets.Packet
}

// NewClient speaks MQTT over conn, which it closes when the test ends.
func NewClient(t testing.TB, conn net.Conn, version Version) *Client {
	c := &Client{Conn: conn, Version: version, t: t, input: bufio.NewReader(conn)}
	t.Cleanup(c.Close)
	return c
}

func (c *Client) fatalf(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("client %.40q: %s", c.ID, fmt.Sprintf(format, args...))
}

// Close drops the connection with no DISCONNECT, as a client that dies does.
func (c *Client) Close() { _ = c.Conn.Close() }

// Send writes packets, all in one write.
func (c *Client) Send(all ...packets.Packet) {
	c.t.Helper()
	c.SendBytes(c.Version.Encode(all...))
}

// SendBytes writes anything at all.
func (c *Client) SendBytes(data []byte) {
	c.t.Helper()
	_ = c.Conn.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := c.Conn.Write(data); err != nil {
		c.fatalf("cannot write: %v", err)
	}
}

// NextID returns a new packet id.
func (c *Client) NextID() uint16 {
	c.lastID = max(1, c.lastID+1)
	return c.lastID
}

// read returns nil at the end of the connection.
func (c *Client) read() packets.Packet {
	c.t.Helper()
	deadline := time.Now().Add(Patience)
	_ = c.Conn.SetReadDeadline(deadline)
	frame, body, err := readFrame(c.input)
	if errors.Is(err, os.ErrDeadlineExceeded) || time.Now().After(deadline) {
		c.fatalf("nothing came for %s", Patience)
	} else if err != nil {
		return nil
	}
	p, err := c.Version.decode(frame, body)
	if err != nil {
		c.fatalf("cannot decode % .64X: %v", frame, err)
	}
	return p
}

// Next returns the next packet, or nil once the broker has closed the
// connection. A PUBLISH comes as a [*Message].
func (c *Client) Next() packets.Packet {
	c.t.Helper()
	if len(c.early) == 0 {
		return c.read()
	}
	p := c.early[0]
	c.early = c.early[1:]
	return p
}

// Expect returns the very next packet, which must be a P, such as *packets.Pubrel.
func Expect[P packets.Packet](c *Client) P {
	c.t.Helper()
	return as[P](c, c.Next())
}

// Answer is like [Expect], but leaves any PUBLISH or PUBREL that comes first
// for later calls.
func Answer[P packets.Packet](c *Client) P {
	c.t.Helper()
	for i, p := range c.early {
		if wanted, ok := p.(P); ok {
			c.early = append(c.early[:i:i], c.early[i+1:]...)
			return wanted
		}
	}
	for {
		p := c.read()
		if wanted, ok := p.(P); ok {
			return wanted
		}
		switch p.(type) {
		case *Message, *packets.Pubrel:
			c.early = append(c.early, p)
		default:
			return as[P](c, p)
		}
	}
}

func as[P packets.Packet](c *Client, p packets.Packet) P {
	c.t.Helper()
	wanted, ok := p.(P)
	if p == nil {
		c.fatalf("the connection was closed; want %T", wanted)
	} else if !ok {
		c.fatalf("got %v; want %T", p, wanted)
	}
	return wanted
}

// Ping makes a round trip, after which the broker has read all that the client
// sent before.
func (c *Client) Ping() {
	c.t.Helper()
	c.Send(new(packets.Pingreq))
	Answer[*packets.Pingresp](c)
}

// Settle is [Endpoints.Settle], once the broker has read all that the client sent.
func (c *Client) Settle() {
	c.t.Helper()
	if c.broker != nil && c.broker.cluster != nil {
		c.Ping()
		c.broker.Settle()
	}
}

// ExpectNothing proves that the broker has nothing ready for this client. Call
// it once the publisher has its acknowledgement, or has pinged. To rule out
// what may be on its way from a disk, publish one more message and expect that
// instead.
func (c *Client) ExpectNothing() {
	c.t.Helper()
	c.Settle()
	// One ping is not enough: its answer may overtake a message that the broker sends in the
	// same turn of its loop.
	c.Ping()
	c.Ping()
	if len(c.early) > 0 {
		c.fatalf("got %v; want nothing", c.early[0])
	}
}

// ExpectClose expects the connection to end with no further packet.
func (c *Client) ExpectClose() {
	c.t.Helper()
	if p := c.Next(); p != nil {
		c.fatalf("got %v; want the connection to be closed", p)
	}
	c.Close()
}

// ExpectDisconnect expects the connection to end, in MQTT 5 after a DISCONNECT
// with this reason code.
func (c *Client) ExpectDisconnect(reason byte) {
	c.t.Helper()
	if c.Version == V5 {
		if got := Expect[*packets.Disconnect](c); got.ReasonCode != reason {
			c.fatalf("disconnected with 0x%02X %s; want 0x%02X", got.ReasonCode, got.Properties.ReasonString, reason)
		}
	}
	c.ExpectClose()
}

// Drain returns every packet up to the end of the connection.
func (c *Client) Drain() (all []packets.Packet) {
	c.t.Helper()
	for p := c.Next(); p != nil; p = c.Next() {
		all = append(all, p)
	}
	return all
}
