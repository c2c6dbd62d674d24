package socket

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// FuzzInput checks that the packets do not depend on how the bytes were cut into reads.
func FuzzInput(f *testing.F) {
	const limit = 100
	small, large := packet.Publish{Topic: "a", QoS: 1, PacketID: 1}, packet.Publish{Topic: "b", Payload: make([]byte, 2*limit)}
	f.Add(small.Append(large.Append(small.Append(nil, packet.V5), packet.V5), packet.V5))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
	f.Add([]byte("\x30\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		all := func(stream io.Reader) (bodies []byte, ended bool) {
			for reader := bufio.NewReader(stream); ; {
				in := next(reader, limit)
				for _, frame := range in.Frames {
					if frame.Type == packet.TypePublish && frame.Size() > limit && !in.Cut {
						t.Fatalf("a PUBLISH of %d bytes is not marked as cut", frame.Size())
					}
					bodies = append(append(bodies, byte(frame.Type), frame.Flags), frame.Body...)
				}
				if in.Err != nil {
					return bodies, errors.Is(in.Err, ErrClosed)
				}
			}
		}
		whole, wholeEnded := all(bytes.NewReader(data))
		if slow, slowEnded := all(iotest.OneByteReader(bytes.NewReader(data))); !bytes.Equal(whole, slow) || wholeEnded != slowEnded {
			t.Errorf("read at once it is %q, and byte by byte %q", whole, slow)
		}
	})
}
