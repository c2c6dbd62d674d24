package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/gobwas/ws"
)

var errTextFrame = errors.New("a WebSocket text frame, where MQTT is binary") // [MQTT-6.0.0-1]

// An unframer takes a client's WebSocket frames off its bytes, in whatever
// pieces those come. It never gathers a data frame, so a frame's size needs no
// limit: the broker limits packets. It belongs to the connection's reader.
type unframer struct {
	answers *framer
	// over is why no more input counts. After a Close frame it is io.EOF.
	over error

	frame      ws.Header // the one under way, if read is short of its length
	read       int64
	control    []byte // the payload so far, if it is a control frame
	fragmented bool

	heldBytes     uint8 // of a header that is not yet whole
	held, scratch [ws.MaxHeaderSize]byte
	source        bytes.Reader
}

// unwrap moves what the data frames carry to the start of input, and returns its size.
func (u *unframer) unwrap(input []byte) (size int) {
	pinged := false
	for rest := input; len(rest) > 0 && u.over == nil; {
		if u.read == u.frame.Length {
			var whole bool
			if rest, whole = u.takeHeader(rest); !whole {
				break
			}
		}
		part := rest[:min(int64(len(rest)), u.frame.Length-u.read)]
		ws.Cipher(part, u.frame.Mask, int(u.read%int64(len(u.frame.Mask))))
		rest, u.read = rest[len(part):], u.read+int64(len(part))
		if u.frame.OpCode.IsData() {
			size += copy(input[size:], part)
		} else if u.control = append(u.control, part...); u.read == u.frame.Length {
			u.obey(u.control)
			u.control, pinged = nil, pinged || u.frame.OpCode == ws.OpPing
		}
	}
	if pinged {
		u.answers.flush()
	}
	return size
}

// takeHeader begins a frame, if input completes a header that is in order.
func (u *unframer) takeHeader(input []byte) (rest []byte, whole bool) {
	taken := copy(u.held[u.heldBytes:], input)
	u.heldBytes += uint8(taken)
	u.source.Reset(u.held[:u.heldBytes])
	header, err := ws.ReadHeaderBuffer(&u.source, u.scratch[:])
	if err == nil {
		state := ws.StateServerSide
		if u.fragmented {
			state |= ws.StateFragmented
		}
		err = ws.CheckHeader(header, state)
	}
	switch {
	case err == nil && header.OpCode == ws.OpText:
		u.end(errTextFrame, ws.StatusUnsupportedData)
	case err == nil:
		if header.OpCode.IsData() {
			u.fragmented = !header.Fin
		}
		u.frame, u.read, u.heldBytes = header, 0, 0
		return input[taken-u.source.Len():], true
	case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		u.refuse(err)
	}
	return nil, false
}

// obey acts on a whole control frame.
func (u *unframer) obey(payload []byte) {
	switch {
	case u.frame.OpCode == ws.OpPing:
		u.answers.pong(payload)
	case u.frame.OpCode != ws.OpClose:
	case len(payload) == 0:
		u.end(io.EOF, ws.StatusNormalClosure)
	default:
		status, reason := ws.ParseCloseFrameData(payload)
		if err := checkClose(status, reason); err != nil {
			u.refuse(err)
		} else {
			u.end(io.EOF, status)
		}
	}
}

// checkClose mends the library's check, which lacks the statuses that were
// registered after RFC 6455, and lets through those past the last range.
func checkClose(status ws.StatusCode, reason string) error {
	const serviceRestart, badGateway = 1012, 1014
	switch {
	case status > ws.StatusRangePrivate.Max:
		return ws.ErrProtocolStatusCodeUnknown
	case status >= serviceRestart && status <= badGateway:
		status = ws.StatusGoingAway
	}
	return ws.CheckCloseFrameData(status, reason)
}

func (u *unframer) refuse(fault error) {
	u.end(fmt.Errorf("a bad WebSocket frame: %w", fault), ws.StatusProtocolError)
}

func (u *unframer) end(cause error, status ws.StatusCode) {
	u.over = cause
	u.answers.closeWith(status)
}
