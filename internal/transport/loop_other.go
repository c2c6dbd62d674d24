//go:build !linux

package transport

// Without epoll there are no loops, and every connection is a stream.
type loops struct{}

func startLoops() (*loops, error) { return new(loops), nil }

func (*loops) stop() {}

func (s *Server) servePlain(a arrival) { s.startStream(a) }
