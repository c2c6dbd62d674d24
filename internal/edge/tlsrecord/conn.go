// Package tlsrecord bounds the size of the TLS records that a server sends, for devices
// whose buffer is smaller than the 16 KiB that TLS allows. crypto/tls has no such setting.
//
// Data is handed to crypto/tls in small pieces, since it never joins two writes in one
// record. The handshake's records are cut up on their way from it to the socket.
package tlsrecord

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
)

const (
	// FullSize is the most data in a record. As a bound, it means none.
	FullSize = 16 << 10

	headerBytes = 5
	// maxOverhead is that of AES-CBC with SHA-256: header, IV, MAC and padding.
	maxOverhead = headerBytes + 16 + 32 + 16
	// ticketOverhead is the rest of a NewSessionTicket message, with room to spare.
	ticketOverhead = 64
)

// A Conn is a [tls.Conn], or acts as one.
type Conn interface {
	net.Conn
	HandshakeContext(context.Context) error
	ConnectionState() tls.ConnectionState
	CloseWrite() error
	NetConn() net.Conn
}

// Server is [tls.Server] with no record longer than maxBytes, header and all. That must be
// 512 or more. From FullSize on, the result is a plain *tls.Conn. The config must have GetConfigForClient.
func Server(raw net.Conn, config *tls.Config, maxBytes int) Conn {
	if maxBytes >= FullSize {
		return tls.Server(raw, config)
	}
	under := &splitter{Conn: raw, dataBytes: maxBytes - maxOverhead}
	forClient := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		shared, err := config.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		own := shared.Clone()
		own.KeyLogWriter, own.UnwrapSession = &under.secret, config.DecryptTicket
		own.WrapSession = func(state tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
			ticket, err := config.EncryptTicket(state, session)
			// A ticket holds the client's certificates, and in TLS 1.3 its record cannot be cut up.
			// With one that means nothing, the client makes a full handshake the next time.
			if state.Version == tls.VersionTLS13 && len(ticket) > under.dataBytes-ticketOverhead {
				ticket = []byte{0}
			}
			return ticket, err
		}
		return own, nil
	}
	return &boundedConn{tls.Server(under, &tls.Config{GetConfigForClient: forClient}), under}
}

type boundedConn struct {
	*tls.Conn
	under *splitter
}

func (c *boundedConn) NetConn() net.Conn { return c.under.Conn }

func (c *boundedConn) Write(data []byte) (sent int, _ error) {
	for piece := range slices.Chunk(data, c.under.dataBytes) {
		count, err := c.Conn.Write(piece)
		if sent += count; err != nil {
			return sent, err
		}
	}
	return sent, nil
}
