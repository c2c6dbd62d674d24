package cluster

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strings"
	"time"
)

const (
	// A packer remembers this much of what it has sent, for this long. That has to
	// cover how far one node's pipe can run ahead of another's.
	packerBytes = 16 << 20
	packerTime  = 5 * time.Second
	// These are about what it takes to keep track of a frame, and of a piece.
	frameOverhead = 128
	pieceOverhead = 112
)

// A packing describes a frame's packed data, which is its literal bytes and then
// a reference for each piece that was left out. That is four varints: how many
// more literal bytes come before the piece, the number of an earlier frame, and
// the piece's place and size in that frame's literal bytes.
//
// A sender never uses a number twice, so a reference yields the right bytes or none.
type packing struct {
	// number is 0 if nothing will refer to the frame.
	number uint64
	// size is that of the data when unpacked.
	size, literal uint32
	// messages counts the bodies that start in the literal bytes.
	messages uint32
}

// A load is a frame's data, with the pieces that lie in it.
type load struct {
	offset uint64
	data   []byte
	pieces pieces
	// freshFrom is where the bytes begin that go for the first time. The others are
	// always literal, since a reference may be why they did not arrive.
	freshFrom uint64
}

// A packer leaves out of the frames for one group what an earlier frame has
// carried there for another node. It does no I/O, and takes no lock.
type packer struct {
	seed maphash.Seed
	// latest finds a piece by its hash, which is only a hint.
	latest map[uint64]*sentPiece
	// frames are oldest first.
	frames []sentFrame
	bytes  int
}

type sentFrame struct {
	at     time.Time
	bytes  int
	pieces []sentPiece
}

type sentPiece struct {
	data         string
	hash, number uint64
	place        uint32
	// shares says how often each node has been sent these bytes. They go again for
	// a node that has had them as often as any, since that is another message.
	shares []share
	few    [2]share
}

type share struct{ shard, count uint32 }

func newPacker() *packer { return &packer{seed: maphash.MakeSeed()} }

// pack gives the frame the number if later ones may refer to it. With number 0,
// all is literal.
func (p *packer) pack(l load, shard uint32, number uint64, now time.Time) (packing, string) {
	p.trim(now)
	var (
		packed     strings.Builder
		references []byte
		kept       []sentPiece
		// The data is in packed up to copied, and the last reference was made at referred.
		copied, referred int
	)
	result := packing{size: uint32(len(l.data))}
	packed.Grow(len(l.data))
	for i, piece := range l.pieces {
		start, end := int(piece.start-l.offset), int(piece.end()-l.offset)
		if data := l.data[start:end]; number != 0 && piece.start >= l.freshFrom {
			packed.Write(l.data[copied:start])
			copied = end
			hash := maphash.Bytes(p.seed, data)
			earlier := p.latest[hash]
			if earlier != nil && earlier.data != string(data) {
				earlier = nil
			}
			if earlier != nil && earlier.serve(shard) {
				for _, field := range [...]uint64{uint64(packed.Len() - referred), earlier.number, uint64(earlier.place), uint64(len(data))} {
					references = binary.AppendUvarint(references, field)
				}
				referred = packed.Len()
				continue
			}
			if kept == nil {
				kept = make([]sentPiece, 0, len(l.pieces)-i)
			}
			place := packed.Len()
			packed.Write(data)
			kept = append(kept, sentPiece{data: packed.String()[place:], hash: hash, number: number, place: uint32(place)})
			p.remember(&kept[len(kept)-1], earlier, shard)
		}
		if piece.first {
			result.messages++
		}
	}
	packed.Write(l.data[copied:])
	result.literal = uint32(packed.Len())
	packed.Write(references)
	if kept != nil {
		sent := sentFrame{at: now, bytes: frameOverhead + packed.Cap() + cap(kept)*pieceOverhead, pieces: kept}
		p.frames, p.bytes, result.number = append(p.frames, sent), p.bytes+sent.bytes, number
	}
	return result, packed.String()
}

// serve counts the piece as sent to a node, and reports whether a copy that has
// crossed for another will do.
func (s *sentPiece) serve(shard uint32) bool {
	at := slices.IndexFunc(s.shares, func(other share) bool { return other.shard == shard })
	if at < 0 {
		at, s.shares = len(s.shares), append(s.shares, share{shard: shard})
	}
	had := s.shares[at].count
	spare := slices.ContainsFunc(s.shares, func(other share) bool { return other.count > had })
	s.shares[at].count++
	return spare
}

func (p *packer) remember(piece, earlier *sentPiece, shard uint32) {
	if earlier == nil {
		piece.shares = append(piece.few[:0], share{shard: shard, count: 1})
	} else {
		piece.shares, earlier.shares = append(piece.few[:0], earlier.shares...), nil
	}
	if p.latest == nil {
		p.latest = map[uint64]*sentPiece{}
	}
	p.latest[piece.hash] = piece
}

// trim forgets the frames that are too old or too many.
func (p *packer) trim(now time.Time) {
	for len(p.frames) > 0 && (p.bytes > packerBytes || now.Sub(p.frames[0].at) > packerTime) {
		oldest := p.frames[0]
		for i := range oldest.pieces {
			if piece := &oldest.pieces[i]; p.latest[piece.hash] == piece {
				delete(p.latest, piece.hash)
			}
		}
		p.frames[0] = sentFrame{}
		p.frames, p.bytes = p.frames[1:], p.bytes-oldest.bytes
	}
	if len(p.frames) == 0 {
		p.frames, p.latest = nil, nil
	}
}
