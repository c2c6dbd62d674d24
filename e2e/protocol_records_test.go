package e2e

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A recordCutter lies under a TLS client, and decides how its records reach the socket.
type recordCutter struct {
	net.Conn
	mu     sync.Mutex
	writes int
	send   func(writes int, records []byte) [][]byte
}

func (c *recordCutter) Write(records []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes++
	for _, piece := range c.send(c.writes, records) {
		if _, err := c.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(records), nil
}

func (c *recordCutter) from(send func(writes int, records []byte) [][]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send = send
}

func inPiecesOf(size int) func(int, []byte) [][]byte {
	return func(_ int, records []byte) [][]byte { return slices.Collect(slices.Chunk(records, size)) }
}

func (b *everyTransport) dialThrough(tlsVersion uint16, send func(int, []byte) [][]byte) (*mqtttest.Client, *recordCutter) {
	cutter := &recordCutter{Conn: mqtttest.Dial(b.t, strings.Replace(b.listener("mqtts"), "mqtts", "mqtt", 1), nil), send: send}
	settings := b.clientTLS()
	settings.ServerName, settings.MaxVersion = "127.0.0.1", tlsVersion
	conn := tls.Client(cutter, settings)
	mqtttest.Check(b.t, conn.HandshakeContext(b.t.Context()))
	return b.Adopt(conn, v5), cutter
}

func TestTLSRecordsMayComeInAnyPieces(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		c, cutter := broker.dialThrough(version, inPiecesOf(1))
		c.Connect("c").Subscribe(1, "t")
		for piece, size := range map[int]int{1: 300, 7: 3000, 16_001: 300_000} {
			cutter.from(inPiecesOf(piece))
			c.Send(&packets.Publish{Topic: "t", Payload: []byte(numbered(size, size))})
			c.Take("t", numbered(size, size))
		}
	}
}

func TestAConnectThatComesWithTheEndOfTheHandshakeIsAnswered(t *testing.T) {
	t.Parallel()
	var held []byte
	c, _ := startOnEveryTransport(t).dialThrough(tls.VersionTLS13, func(writes int, records []byte) [][]byte {
		if held = append(held, records...); writes == 2 { // which ends in Finished
			return nil
		}
		defer func() { held = nil }()
		return [][]byte{held}
	})
	c.Connect("c").Ping()
}

func TestABrokenTLSRecordEndsItsConnectionAtOnce(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t)
	other := broker.Connect(v5, "other").Subscribe(1, "t")
	for _, cutShort := range []bool{true, false} {
		c, cutter := broker.dialThrough(tls.VersionTLS13, inPiecesOf(1<<20))
		c.Connect("c", mqtttest.Will("t", "will", 1))
		c.Send(&packets.Publish{Topic: "t", Payload: []byte("whole")})
		cutter.from(func(_ int, records []byte) [][]byte {
			if cutShort {
				return [][]byte{records[:10]}
			}
			return [][]byte{records[:len(records)-1], {^records[len(records)-1]}}
		})
		c.Send(&packets.Publish{Topic: "t", Payload: []byte("broken")})
		if cutShort {
			mqtttest.Check(t, cutter.Close())
		}
		other.Take("t", "whole")
		other.Take("t", "will")
	}
	broker.Log.Await("connection lost", "bad record MAC")
}
