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
	// An unpacker keeps as much of each sender's as a packer does, but no more than
	// this of all. It keeps it longer, for a reference may be slow to come.
	unpackerBytes = 4 * packerBytes
	unpackerTime  = 3 * packerTime
)

// An unpacker puts back what the packers of other groups have left out. It does
// no I/O, and takes no lock.
type unpacker struct {
	shelves map[backplane.Run]*shelf
	bytes   int
}

// A shelf has the literal bytes of one sender's frames, by number.
type shelf struct {
	frames []keptFrame
	bytes  int
}

type keptFrame struct {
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
		// Last, since that may push out a frame to which this one refers.
		defer u.keep(from, keptFrame{number: p.number, literal: literal, at: now, bytes: frameOverhead + len(packed)})
	}
	if len(references) == 0 {
		return literal, p.literal == p.size
	}
	earlier := cmp.Or(u.shelves[from], &shelf{})
	var whole strings.Builder
	whole.Grow(int(p.size))
	for len(references) > 0 {
		var before, number, place, size uint64
		for _, field := range [...]*uint64{&before, &number, &place, &size} {
			var used int
			if *field, used = binary.Uvarint(references); used <= 0 {
				return "", false
			}
			references = references[used:]
		}
		piece, found := earlier.piece(number, place, size)
		if !found || before > uint64(len(literal)) || whole.Len()+len(literal)+len(piece) > int(p.size) {
			return "", false
		}
		whole.WriteString(literal[:before])
		whole.WriteString(piece)
		literal = literal[before:]
	}
	whole.WriteString(literal)
	return whole.String(), whole.Len() == int(p.size)
}

func (s *shelf) find(number uint64) (at int, found bool) {
	return slices.BinarySearchFunc(s.frames, number, func(f keptFrame, number uint64) int { return cmp.Compare(f.number, number) })
}

func (s *shelf) piece(number, place, size uint64) (piece string, found bool) {
	at, found := s.find(number)
	if !found {
		return "", false
	}
	literal := s.frames[at].literal
	if length := uint64(len(literal)); place > length || size > length-place {
		return "", false
	}
	return literal[place : place+size], true
}

func (u *unpacker) keep(from backplane.Run, f keptFrame) {
	if u.shelves == nil {
		u.shelves = map[backplane.Run]*shelf{}
	}
	if u.shelves[from] == nil {
		u.shelves[from] = &shelf{}
	}
	s := u.shelves[from]
	if at, repeated := s.find(f.number); !repeated {
		s.frames, s.bytes, u.bytes = slices.Insert(s.frames, at, f), s.bytes+f.bytes, u.bytes+f.bytes
	}
	for s.bytes > packerBytes {
		u.dropOldest(from)
	}
	for u.bytes > unpackerBytes {
		var fullest backplane.Run
		most := 0
		for sender, other := range u.shelves {
			if other.bytes > most {
				fullest, most = sender, other.bytes
			}
		}
		u.dropOldest(fullest)
	}
}

func (u *unpacker) dropOldest(from backplane.Run) {
	s := u.shelves[from]
	s.bytes, u.bytes = s.bytes-s.frames[0].bytes, u.bytes-s.frames[0].bytes
	s.frames[0] = keptFrame{}
	if s.frames = s.frames[1:]; len(s.frames) == 0 {
		delete(u.shelves, from)
	}
}

// trim forgets the frames that are too old.
func (u *unpacker) trim(now time.Time) {
	for from, s := range u.shelves {
		for len(s.frames) > 0 && now.Sub(s.frames[0].at) > unpackerTime {
			u.dropOldest(from)
		}
	}
}
