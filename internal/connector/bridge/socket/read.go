package socket

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	readBytes = 64 << 10
	// headBytes hold the longest topic of a PUBLISH, and its packet id.
	headBytes = 2 + math.MaxUint16 + 2
)

// ErrClosed is matched by the failure of a socket that the other side, or the network, has ended.
var ErrClosed = errors.New("the connection was closed")

// An Input is what one read has brought. The frames are its taker's.
type Input struct {
	Frames []packet.Frame
	// Cut is set if the one frame is only the start of a PUBLISH that is over the limit.
	Cut bool
	// Err ends the input.
	Err error
}

// Input gives what has been read. Nothing more is while it is not taken.
func (s *Socket) Input() <-chan Input { return s.input }

type noting struct{ *Socket }

func (n noting) Read(buffer []byte) (int, error) {
	count, err := n.stream.Read(buffer)
	if count > 0 {
		n.NoteLife()
	}
	return count, err
}

func (s *Socket) read(maxPacketBytes int) {
	defer close(s.readerHasEnded)
	reader := bufio.NewReaderSize(noting{s}, readBytes)
	for {
		in := next(reader, maxPacketBytes)
		select {
		case s.input <- in:
		case <-s.closing:
			return
		}
		if in.Err != nil {
			return
		}
	}
}

// next returns all whole packets that one read brings, or else the one that has begun.
func next(reader *bufio.Reader, maxPacketBytes int) (in Input) {
	if _, err := reader.Peek(1); err != nil {
		return Input{Err: closedBy(err)}
	}
	buffered, _ := reader.Peek(reader.Buffered())
	for rest := bytes.Clone(buffered); ; {
		frame, _ := packet.Split(rest, maxPacketBytes) // readOne finds what is wrong
		if frame.Size() == 0 {
			break
		}
		in.Frames, rest = append(in.Frames, frame), rest[frame.Size():]
		_, _ = reader.Discard(frame.Size())
	}
	if in.Frames == nil {
		return readOne(reader, maxPacketBytes)
	}
	return in
}

func readOne(reader *bufio.Reader, maxPacketBytes int) Input {
	first, _ := reader.ReadByte()
	length, err := binary.ReadUvarint(reader)
	if err != nil {
		return Input{Err: closedBy(err)}
	}
	kept, cut := length, uint64(len(binary.AppendUvarint([]byte{first}, length)))+length > uint64(maxPacketBytes)
	if length > packet.MaxSize || cut && packet.Type(first>>4) != packet.TypePublish && length > headBytes {
		return Input{Err: fmt.Errorf("the other side has sent a %s of %d bytes, and may not be an MQTT broker", packet.Type(first>>4), length)}
	}
	if cut = cut && packet.Type(first>>4) == packet.TypePublish; cut {
		kept = min(length, headBytes)
	}
	whole := bytes.NewBuffer(binary.AppendUvarint([]byte{first}, kept))
	if _, err = io.CopyN(whole, reader, int64(kept)); err == nil { // which takes memory only as the bytes come
		_, err = reader.Discard(int(length - kept))
	}
	if err != nil {
		return Input{Err: closedBy(err)}
	}
	frame, err := packet.Split(whole.Bytes(), math.MaxInt)
	return Input{Frames: []packet.Frame{frame}, Cut: cut, Err: err}
}

func closedBy(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrClosed
	}
	return fmt.Errorf("%w: %w", ErrClosed, err)
}
