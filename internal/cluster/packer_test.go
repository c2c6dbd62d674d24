package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// dataOf is a frame that has each body behind a head of the shard's own.
func dataOf(shard uint32, bodies ...[]byte) (d frameData) {
	for _, body := range bodies {
		d.data = append(d.data, bytes.Repeat([]byte{byte(shard)}, int(shard))...)
		d.chunks = d.chunks.add(Body{Start: uint64(len(d.data)), Size: len(body)}, 0)
		d.data = append(d.data, body...)
	}
	return d
}

// A crossing is a packer and the unpacker at the other side.
type crossing struct {
	packer   *packer
	unpacker unpacker
	number   uint64
	now      time.Time
}

func newCrossing() *crossing { return &crossing{packer: newPacker(), now: time.Unix(1, 0)} }

func (c *crossing) pack(d frameData, shard uint32) (packing, string) {
	c.number++
	return c.packer.pack(d, shard, c.number, c.now)
}

func (c *crossing) unpack(p packing, packed string) (string, bool) {
	return c.unpacker.unpack(backplane.Run{Shard: 1}, p, packed, c.now)
}

// carry returns how many messages and bytes have crossed.
func (c *crossing) carry(t *testing.T, d frameData, shard uint32) (messages, size int) {
	t.Helper()
	p, packed := c.pack(d, shard)
	if data, ok := c.unpack(p, packed); !ok || data != string(d.data) {
		t.Fatalf("frame %d came out as %d of %d bytes, whole: %v", c.number, len(data), len(d.data), ok)
	}
	return int(p.messages), len(packed)
}

func TestEachMessageCrossesOnceHoweverTheFramesFall(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		random, c := rand.New(rand.NewPCG(seed, 0)), newCrossing()
		var bodies [][]byte
		total := 0
		for range 100 {
			// Many are equal, and yet each is a message.
			start := random.IntN(3)
			bodies = append(bodies, noise()[start:start+100<<random.IntN(11)])
			total += len(bodies[len(bodies)-1])
		}
		messages, size := 0, 0
		for unsent := [...][][]byte{bodies, bodies, bodies}; len(slices.Concat(unsent[:]...)) > 0; {
			node := random.IntN(len(unsent))
			count := min(len(unsent[node]), random.IntN(5))
			crossed, bytes := c.carry(t, dataOf(uint32(1+node), unsent[node][:count]...), uint32(1+node))
			messages, size, unsent[node] = messages+crossed, size+bytes, unsent[node][count:]
		}
		if messages != len(bodies) || size > total+total/100 {
			t.Errorf("seed %d: %d messages of %d bytes crossed as %d of %d", seed, len(bodies), total, messages, size)
		}
	}
}

func TestUnpackerYieldsTheRightBytesOrNone(t *testing.T) {
	t.Parallel()
	type sent struct {
		packing
		packed, want string
	}
	random, c := rand.New(rand.NewPCG(1, 0)), newCrossing()
	var underWay []sent
	results := map[bool]int{}
	for range 5000 {
		shard, start := 1+random.Uint32N(3), random.IntN(50)
		d := dataOf(shard, noise()[start:][:300], noise()[start+1:][:300])
		p, packed := c.pack(d, shard)
		underWay = append(underWay, sent{p, packed, string(d.data)})
		c.now = c.now.Add(10 * time.Millisecond)
		c.unpacker.trim(c.now)
		for len(underWay) > 3 {
			at := random.IntN(len(underWay))
			f, fate := underWay[at], random.IntN(10)
			if fate != 0 { // or it comes twice
				underWay = slices.Delete(underWay, at, at+1)
			}
			if fate == 1 {
				continue
			}
			data, ok := c.unpack(f.packing, f.packed)
			if results[ok]++; ok && data != f.want {
				t.Fatalf("wrong bytes for %+v", f.packing)
			}
		}
	}
	if results[false] == 0 || results[true] < results[false] {
		t.Errorf("whole or not: %v", results)
	}
}

func TestBytesThatGoAgainNeedNoEarlierFrame(t *testing.T) {
	t.Parallel()
	c, d := newCrossing(), dataOf(2, noise()[:1000])
	c.pack(dataOf(1, noise()[:1000]), 1)
	if _, ok := c.unpack(c.pack(d, 2)); ok {
		t.Fatal("unpacked a reference to a frame that was lost")
	}
	d.freshFrom = uint64(len(d.data))
	if messages, _ := c.carry(t, d, 2); messages != 1 {
		t.Errorf("counted %d copies", messages)
	}
}

func TestDuplicateCacheMemoryIsBoundedAndGivenBack(t *testing.T) {
	t.Parallel()
	c := newCrossing()
	for i := range 2 * packerBytes / frameBytes {
		p, packed := c.pack(dataOf(1, noise()[i:][:frameBytes-1]), 1)
		for sender := range uint32(6) {
			c.unpacker.unpack(backplane.Run{Shard: sender}, p, packed, c.now)
		}
		if c.packer.bytes > packerBytes+2*frameBytes || c.unpacker.bytes > unpackerBytes {
			t.Fatalf("the packer holds %d bytes, and the unpacker %d", c.packer.bytes, c.unpacker.bytes)
		}
	}
	cache := duplicateCache{packers: map[backplane.Run]*packer{{}: c.packer}, unpacker: c.unpacker}
	if cache.trim(c.now.Add(unpackerTime + time.Second)); len(cache.packers)+len(cache.unpacker.senders)+cache.unpacker.bytes > 0 {
		t.Errorf("left are %d packers and %d bytes", len(cache.packers), cache.unpacker.bytes)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(uint32(12), uint32(2), "ab\x01\x01\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x03\x01\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x01\x01")
	f.Add(uint32(12), uint32(9), "ab")
	f.Add(uint32(0), uint32(0), string(frame{flags: flagProbe, offset: 1, round: 2, gap: 3}.header()))
	f.Add(uint32(0), uint32(0), string(relayHeader{packing: packing{size: 2, literal: 1}}.appendTo(nil)))
	f.Fuzz(func(t *testing.T, size, literal uint32, packed string) {
		if read, ok := parseFrame(packed); ok && string(read.header()) != packed {
			t.Errorf("the header % x came back as % x", packed, read.header())
		}
		if read, ok := parseRelayHeader(packed); ok && string(read.appendTo(nil)) != packed {
			t.Errorf("the relay header % x came back as % x", packed, read.appendTo(nil))
		}
		header := relayHeader{packing: packing{size: size, literal: literal}}.appendTo(nil)
		relay, ok := parseRelayHeader(string(header))
		if !ok {
			return
		}
		c := newCrossing()
		c.carry(t, dataOf(1, noise()[:100]), 1)
		if data, ok := c.unpack(relay.packing, packed); ok && len(data) != int(size) {
			t.Errorf("%d bytes came out, not %d", len(data), size)
		}
	})
}
