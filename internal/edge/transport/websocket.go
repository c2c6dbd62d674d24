package transport

import "github.com/heirmq/heirmq/internal/broker"

// A webSocket is the frames on one connection, which a loop or a stream carries.
// A connection without frames has a nil one, whose methods let all pass as it is.
type webSocket struct {
	in  unframer
	out framer
}

func newWebSocket() *webSocket {
	w := new(webSocket)
	w.in.answers = &w.out
	return w
}

// link returns what the broker writes to, given the connection's own link.
func (w *webSocket) link(inner broker.Link) broker.Link {
	if w == nil {
		return inner
	}
	w.out.Link = inner
	return &w.out
}

// unwrap leaves MQTT's bytes at the start of input, and returns their number.
func (w *webSocket) unwrap(input []byte) int {
	if w == nil {
		return len(input)
	}
	return w.in.unwrap(input)
}

// over returns why the client's frames have ended, or nil.
func (w *webSocket) over() error {
	if w == nil {
		return nil
	}
	return w.in.over
}

func (w *webSocket) writable() {
	if w != nil {
		w.out.flush()
	}
}
