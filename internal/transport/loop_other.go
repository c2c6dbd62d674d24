//go:build !linux

package transport

import (
	"net"

	"github.com/heirmq/heirmq/internal/broker"
)

// Without epoll there are no loops, and every connection is a stream.
type loops struct{}

func startLoops() (*loops, error) { return new(loops), nil }

func (*loops) stop() {}

func (s *Server) servePlain(conn net.Conn, peer broker.Peer) {
	s.streams.Go(func() { serveStream(s.options.Broker(), conn, peer) })
}
