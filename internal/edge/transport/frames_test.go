package transport

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/outbox"
)

// A narrowLink takes only so many bytes, as a socket does.
type narrowLink struct {
	broker.Link
	t       *testing.T
	room    int
	written bytes.Buffer
}

func (l *narrowLink) Send(vector [][]byte) int {
	if len(vector) > outbox.MaxVector {
		l.t.Fatalf("Send got %d slices", len(vector))
	}
	data := slices.Concat(vector...)
	sent, _ := l.written.Write(data[:min(len(data), l.room)])
	l.room -= sent
	return sent
}

func (l *narrowLink) Close(rest [][]byte) { l.written.Write(slices.Concat(rest...)) }

// A reading is what one end makes of the other's frames.
type reading struct {
	data    []byte
	control [][]byte // the payloads of the pings that a server gets, or the pongs that a client does
	closed  bool
	refused bool
}

// readWithLibrary is the slow, obvious reading, which has all the bytes at once.
func readWithLibrary(input []byte, side ws.State) (got reading) {
	wanted := ws.OpPing
	if side.ClientSide() {
		wanted = ws.OpPong
	}
	source := bytes.NewReader(input)
	for state := side; ; {
		header, err := ws.ReadHeader(source)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return got
		}
		if got.refused = err != nil || ws.CheckHeader(header, state) != nil || header.OpCode == ws.OpText; got.refused {
			return got
		}
		payload, _ := io.ReadAll(wsutil.NewCipherReader(io.LimitReader(source, header.Length), header.Mask))
		switch {
		case header.OpCode.IsData():
			if got.data, state = append(got.data, payload...), side; !header.Fin {
				state |= ws.StateFragmented
			}
		case int64(len(payload)) < header.Length:
		case header.OpCode == wanted:
			got.control = append(got.control, payload)
		case header.OpCode == ws.OpClose:
			got.refused = len(payload) > 0 && checkClose(ws.ParseCloseFrameData(payload)) != nil
			got.closed = !got.refused
			return got
		}
	}
}

func FuzzFrames(f *testing.F) {
	frame := func(code ws.OpCode, last bool, payload string) []byte {
		return ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(code, last, []byte(payload)), [4]byte{1, 2, 3, 4}))
	}
	whole := slices.Concat(frame(ws.OpBinary, false, "abc"), frame(ws.OpPing, true, "ping"), frame(ws.OpContinuation, true, ""),
		frame(ws.OpPong, true, ""), frame(ws.OpBinary, true, string(make([]byte, 200))), frame(ws.OpPing, true, ""))
	for _, piece := range []byte{0, 4, 255} {
		for _, ending := range [][]byte{
			frame(ws.OpClose, true, "\x03\xe8bye"), frame(ws.OpClose, true, "\x03"), frame(ws.OpText, true, "a"),
			frame(ws.OpContinuation, true, "a"), ws.CompiledPing, []byte("\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask"),
		} {
			f.Add(slices.Concat(whole, ending, whole), piece)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, piece byte) {
		socket, link := newWebSocket(), &narrowLink{t: t, room: 2 * len(input)}
		socket.link(link)
		var data []byte
		for part := range slices.Chunk(bytes.Clone(input), 1+int(piece)) {
			data = append(data, part[:socket.unwrap(part)]...)
		}
		want, closed := readWithLibrary(input, ws.StateServerSide), errors.Is(socket.over(), io.EOF)
		if !bytes.Equal(data, want.data) || closed != want.closed || (socket.over() != nil && !closed) != want.refused {
			t.Fatalf("%x gives %x, %v; want %+v", input, data, socket.over(), want)
		}
		if pongs := readWithLibrary(link.written.Bytes(), ws.StateClientSide).control; !slices.EqualFunc(pongs, want.control, bytes.Equal) {
			t.Fatalf("%x is answered with %x; want %x", input, pongs, want.control)
		}
	})
}

func TestFramesAreWholeHoweverLittleTheLinkTakes(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		someSize := func() int { return random.IntN(1 << random.IntN(18)) }
		link := &narrowLink{t: t}
		out := &framer{Link: link}
		var want reading
		var waiting [][]byte
		for step := range 60 {
			switch link.room = someSize(); random.IntN(4) {
			case 0:
				want.control = append(want.control, []byte{byte(step)})
				out.pong([]byte{byte(step)})
				out.flush()
			case 1:
				data := make([]byte, 1+someSize())
				for i := range data {
					data[i] = byte(random.Uint32())
				}
				want.data = append(want.data, data...)
				waiting = slices.AppendSeq(waiting, slices.Chunk(data, 1+len(data)/(1+random.IntN(100))))
			default:
				// The broker may offer less than it did before, while output waits for the disk.
				sent := out.Send(waiting[:min(len(waiting), 1+random.IntN(2*outbox.MaxVector), outbox.MaxVector)])
				waiting = dropSent(waiting, sent)
			}
		}
		out.Close(waiting)
		got := readWithLibrary(link.written.Bytes(), ws.StateClientSide)
		if !bytes.Equal(got.data, want.data) || !slices.EqualFunc(got.control, want.control, bytes.Equal) || !got.closed {
			t.Fatalf("seed %d: got %d bytes, the pongs %x and closed=%t; want %d and %x",
				seed, len(got.data), got.control, got.closed, len(want.data), want.control)
		}
	}
}

func TestAFrameThatCannotBeFinishedIsNotFilledWithOtherBytes(t *testing.T) {
	link := &narrowLink{t: t, room: 4}
	out := &framer{Link: link}
	out.Send([][]byte{[]byte("abcdefgh")})
	out.pong(nil)
	out.Close(nil)
	if got, want := link.written.String(), "\x82\x08ab"; got != want {
		t.Fatalf("got %q; want %q", got, want)
	}
}

func TestAClientThatPingsAndDoesNotReadGetsTheLatestPongs(t *testing.T) {
	link := &narrowLink{t: t}
	out := &framer{Link: link}
	for i := range 10_000 {
		out.pong([]byte{byte(i >> 8), byte(i)})
		out.flush()
	}
	link.room = 1 << 20
	out.flush()
	if got := link.written.Bytes(); len(got) > 2*maxPongBytes || !bytes.HasSuffix(got, []byte{0x8A, 2, 9999 >> 8, 9999 & 0xFF}) {
		t.Fatalf("got %x", got)
	}
}
