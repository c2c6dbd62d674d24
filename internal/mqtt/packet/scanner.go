package packet

import (
	"bufio"
	"io"
	"math"
)

// A Scanner cuts a stream into frames, for a client that can afford to block.
type Scanner struct {
	tokens *bufio.Scanner
	frame  Frame
}

// NewScanner accepts packets of any size.
func NewScanner(stream io.Reader) *Scanner {
	s := &Scanner{tokens: bufio.NewScanner(stream)}
	s.tokens.Buffer(nil, math.MaxInt32)
	s.tokens.Split(func(data []byte, _ bool) (size int, token []byte, err error) {
		if s.frame, err = Split(data, math.MaxInt32); s.frame.Size() > 0 {
			token = data[:s.frame.Size()]
		}
		return s.frame.Size(), token, err
	})
	return s
}

// Next returns a frame that is valid until the next call, or false once the
// stream has ended or failed.
func (s *Scanner) Next() (Frame, bool) {
	more := s.tokens.Scan()
	return s.frame, more
}
