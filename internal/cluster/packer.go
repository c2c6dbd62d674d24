package cluster

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strings"
	"time"
)

const (
	// A packer remembers this many bytes of what it has sent, for this long. That has to
	// cover how far the stream to one node can run ahead of the stream to another.
	packerBytes = 16 << 20
	packerTime  = 5 * time.Second
	// These estimate the memory that it takes to keep track of a frame and of a chunk.
	frameOverhead = 128
	chunkOverhead = 112
)

// A packing describes a frame's packed data: the literal bytes, followed by a reference
// for each chunk that was left out. A reference is four varints: how many more literal
// bytes come before the chunk, the number of an earlier frame, and the chunk's offset and
// size in that frame's literal bytes.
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

// A frameData is the data of one frame, with the chunks that lie in it.
type frameData struct {
	offset uint64
	data   []byte
	chunks chunks
	// freshFrom is the offset from which the bytes are being sent for the first time.
	// Retransmitted bytes are always literal, since a reference that could not be resolved
	// may be why they did not arrive.
	freshFrom uint64
}

// A packer removes duplicates from the frames for one group: it replaces a chunk with a
// reference if an earlier frame has carried it there for another node. It does no I/O, and
// takes no lock.
type packer struct {
	seed maphash.Seed
	// latest finds a chunk by its hash. The bytes must still be compared.
	latest map[uint64]*sentChunk
	// frames are oldest first.
	frames []sentFrame
	bytes  int
}

type sentFrame struct {
	at     time.Time
	bytes  int
	chunks []sentChunk
}

type sentChunk struct {
	data         string
	hash, number uint64
	offset       uint32
	// counts says how often each node has been sent these bytes. A node that has had them as
	// often as any other is getting a new message with the same body, so they are sent in
	// full again. inline saves an allocation for the first two nodes.
	counts []sendCount
	inline [2]sendCount
}

type sendCount struct{ shard, count uint32 }

func newPacker() *packer { return &packer{seed: maphash.MakeSeed()} }

// pack returns the packed data and its description. The frame gets the given number only
// if later frames may refer to it. With number 0, nothing is left out.
func (p *packer) pack(d frameData, shard uint32, number uint64, now time.Time) (packing, string) {
	p.trim(now)
	var (
		packed     strings.Builder
		references []byte
		kept       []sentChunk
		// copied is how much of the data has been handled. referred is the length that packed
		// had at the last reference.
		copied, referred int
	)
	result := packing{size: uint32(len(d.data))}
	packed.Grow(len(d.data))
	for i, chunk := range d.chunks {
		start, end := int(chunk.start-d.offset), int(chunk.end()-d.offset)
		if data := d.data[start:end]; number != 0 && chunk.start >= d.freshFrom {
			packed.Write(d.data[copied:start])
			copied = end
			hash := maphash.Bytes(p.seed, data)
			earlier := p.latest[hash]
			if earlier != nil && earlier.data != string(data) {
				earlier = nil
			}
			if earlier != nil && earlier.reuseFor(shard) {
				for _, field := range [...]uint64{uint64(packed.Len() - referred), earlier.number, uint64(earlier.offset), uint64(len(data))} {
					references = binary.AppendUvarint(references, field)
				}
				referred = packed.Len()
				continue
			}
			if kept == nil {
				kept = make([]sentChunk, 0, len(d.chunks)-i)
			}
			offset := packed.Len()
			packed.Write(data)
			kept = append(kept, sentChunk{data: packed.String()[offset:], hash: hash, number: number, offset: uint32(offset)})
			p.remember(&kept[len(kept)-1], earlier, shard)
		}
		if chunk.first {
			result.messages++
		}
	}
	packed.Write(d.data[copied:])
	result.literal = uint32(packed.Len())
	packed.Write(references)
	if kept != nil {
		sent := sentFrame{at: now, bytes: frameOverhead + packed.Cap() + cap(kept)*chunkOverhead, chunks: kept}
		p.frames, p.bytes, result.number = append(p.frames, sent), p.bytes+sent.bytes, number
	}
	return result, packed.String()
}

// reuseFor counts the chunk as sent to a node. It reports whether the node can be given a
// copy that has already crossed for another node.
func (s *sentChunk) reuseFor(shard uint32) bool {
	at := slices.IndexFunc(s.counts, func(other sendCount) bool { return other.shard == shard })
	if at < 0 {
		at, s.counts = len(s.counts), append(s.counts, sendCount{shard: shard})
	}
	had := s.counts[at].count
	spare := slices.ContainsFunc(s.counts, func(other sendCount) bool { return other.count > had })
	s.counts[at].count++
	return spare
}

func (p *packer) remember(chunk, earlier *sentChunk, shard uint32) {
	if earlier == nil {
		chunk.counts = append(chunk.inline[:0], sendCount{shard: shard, count: 1})
	} else {
		chunk.counts, earlier.counts = append(chunk.inline[:0], earlier.counts...), nil
	}
	if p.latest == nil {
		p.latest = map[uint64]*sentChunk{}
	}
	p.latest[chunk.hash] = chunk
}

// trim forgets the frames that are too old or too many.
func (p *packer) trim(now time.Time) {
	for len(p.frames) > 0 && (p.bytes > packerBytes || now.Sub(p.frames[0].at) > packerTime) {
		oldest := p.frames[0]
		for i := range oldest.chunks {
			if chunk := &oldest.chunks[i]; p.latest[chunk.hash] == chunk {
				delete(p.latest, chunk.hash)
			}
		}
		p.frames[0] = sentFrame{}
		p.frames, p.bytes = p.frames[1:], p.bytes-oldest.bytes
	}
	if len(p.frames) == 0 {
		p.frames, p.latest = nil, nil
	}
}
