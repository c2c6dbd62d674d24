package cluster

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	// An unpacker keeps packerBytes for each sender, and at most unpackerBytes in all. It
	// keeps frames for longer than a packer does, since a reference may be delayed.
	unpackerBytes = 4 * packerBytes
	unpackerTime  = 3 * packerTime
)

// An unpacker puts back what the packers of other groups have left out. It does
// no I/O, and takes no lock.
type unpacker struct {
	senders map[backplane.Run]*senderCache
	bytes   int
}

// A senderCache has the literal bytes of one sender's frames, sorted by number.
type senderCache struct {
	frames []cachedFrame
	bytes  int
}

type cachedFrame struct {
	number  uint64
	literal string
	at      time.Time
	bytes   int
}

// unpack fails if a reference is malformed, or is to a frame that is not here.
func (u *unpacker) unpack(from backplane.Run, p packing, packed string, now time.Time) (data string, ok bool) {
	if int(p.literal) > len(packed) {
		return "", false
	}
	literal, references := packed[:p.literal], []byte(packed[p.literal:])
	if p.number != 0 {
		// Cache this frame last, since that may evict a frame to which it refers.
		defer u.keep(from, cachedFrame{number: p.number, literal: literal, at: now, bytes: frameOverhead + len(packed)})
	}
	if len(references) == 0 {
		return literal, p.literal == p.size
	}
	earlier := cmp.Or(u.senders[from], &senderCache{})
	var whole strings.Builder
	whole.Grow(int(p.size))
	for len(references) > 0 {
		var before, number, offset, size uint64
		for _, field := range [...]*uint64{&before, &number, &offset, &size} {
			var used int
			if *field, used = binary.Uvarint(references); used <= 0 {
				return "", false
			}
			references = references[used:]
		}
		chunk, found := earlier.chunk(number, offset, size)
		if !found || before > uint64(len(literal)) || whole.Len()+len(literal)+len(chunk) > int(p.size) {
			return "", false
		}
		whole.WriteString(literal[:before])
		whole.WriteString(chunk)
		literal = literal[before:]
	}
	whole.WriteString(literal)
	return whole.String(), whole.Len() == int(p.size)
}

func (s *senderCache) find(number uint64) (at int, found bool) {
	return slices.BinarySearchFunc(s.frames, number, func(f cachedFrame, number uint64) int { return cmp.Compare(f.number, number) })
}

func (s *senderCache) chunk(number, offset, size uint64) (chunk string, found bool) {
	at, found := s.find(number)
	if !found {
		return "", false
	}
	literal := s.frames[at].literal
	if length := uint64(len(literal)); offset > length || size > length-offset {
		return "", false
	}
	return literal[offset : offset+size], true
}

func (u *unpacker) keep(from backplane.Run, f cachedFrame) {
	if u.senders == nil {
		u.senders = map[backplane.Run]*senderCache{}
	}
	if u.senders[from] == nil {
		u.senders[from] = &senderCache{}
	}
	s := u.senders[from]
	if at, repeated := s.find(f.number); !repeated {
		s.frames, s.bytes, u.bytes = slices.Insert(s.frames, at, f), s.bytes+f.bytes, u.bytes+f.bytes
	}
	for s.bytes > packerBytes {
		u.dropOldest(from)
	}
	for u.bytes > unpackerBytes {
		var fullest backplane.Run
		most := 0
		for sender, other := range u.senders {
			if other.bytes > most {
				fullest, most = sender, other.bytes
			}
		}
		u.dropOldest(fullest)
	}
}

func (u *unpacker) dropOldest(from backplane.Run) {
	s := u.senders[from]
	s.bytes, u.bytes = s.bytes-s.frames[0].bytes, u.bytes-s.frames[0].bytes
	s.frames[0] = cachedFrame{}
	if s.frames = s.frames[1:]; len(s.frames) == 0 {
		delete(u.senders, from)
	}
}

// trim forgets the frames that are too old.
func (u *unpacker) trim(now time.Time) {
	for from, s := range u.senders {
		for len(s.frames) > 0 && now.Sub(s.frames[0].at) > unpackerTime {
			u.dropOldest(from)
		}
	}
}
