package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// loadOf is a frame that has each body behind a head of the shard's own.
func loadOf(shard uint32, bodies ...[]byte) (l load) {
	for _, body := range bodies {
		l.data = append(l.data, bytes.Repeat([]byte{byte(shard)}, int(shard))...)
		l.pieces = l.pieces.add(Body{Start: uint64(len(l.data)), Size: len(body)}, 0)
		l.data = append(l.data, body...)
	}
	return l
}

// A crossing is a packer and the unpacker at the other side.
type crossing struct {
	packer   *packer
	unpacker unpacker
	number   uint64
	now      time.Time
}

func newCrossing() *crossing { return &crossing{packer: newPacker(), now: time.Unix(1, 0)} }

func (c *crossing) pack(l load, shard uint32) (packing, string) {
	c.number++
	return c.packer.pack(l, shard, c.number, c.now)
}

func (c *crossing) unpack(p packing, packed string) (string, bool) {
	return c.unpacker.unpack(backplane.Run{Shard: 1}, p, packed, c.now)
}

// carry returns how many messages and bytes have crossed.
func (c *crossing) carry(t *testing.T, l load, shard uint32) (messages, size int) {
	t.Helper()
	p, packed := c.pack(l, shard)
	if data, ok := c.unpack(p, packed); !ok || data != string(l.data) {
		t.Fatalf("frame %d came out as %d of %d bytes, whole: %v", c.number, len(data), len(l.data), ok)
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
			crossed, bytes := c.carry(t, loadOf(uint32(1+node), unsent[node][:count]...), uint32(1+node))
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
		l := loadOf(shard, noise()[start:][:300], noise()[start+1:][:300])
		p, packed := c.pack(l, shard)
		underWay = append(underWay, sent{p, packed, string(l.data)})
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
	c, l := newCrossing(), loadOf(2, noise()[:1000])
	c.pack(loadOf(1, noise()[:1000]), 1)
	if _, ok := c.unpack(c.pack(l, 2)); ok {
		t.Fatal("unpacked a reference to a frame that was lost")
	}
	l.freshFrom = uint64(len(l.data))
	if messages, _ := c.carry(t, l, 2); messages != 1 {
		t.Errorf("counted %d copies", messages)
	}
}

func TestBorderMemoryIsBoundedAndGivenBack(t *testing.T) {
	t.Parallel()
	c := newCrossing()
	for i := range 2 * packerBytes / frameBytes {
		p, packed := c.pack(loadOf(1, noise()[i:][:frameBytes-1]), 1)
		for sender := range uint32(6) {
			c.unpacker.unpack(backplane.Run{Shard: sender}, p, packed, c.now)
		}
		if c.packer.bytes > packerBytes+2*frameBytes || c.unpacker.bytes > unpackerBytes {
			t.Fatalf("the packer holds %d bytes, and the unpacker %d", c.packer.bytes, c.unpacker.bytes)
		}
	}
	b := border{packers: map[backplane.Run]*packer{{}: c.packer}, unpacker: c.unpacker}
	if b.trim(c.now.Add(unpackerTime + time.Second)); len(b.packers)+len(b.unpacker.shelves)+b.unpacker.bytes > 0 {
		t.Errorf("left are %d packers and %d bytes", len(b.packers), b.unpacker.bytes)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(uint32(12), uint32(2), "ab\x01\x01\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x03\x01\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x0a")
	f.Add(uint32(12), uint32(2), "ab\x01\x01")
	f.Add(uint32(12), uint32(9), "ab")
	f.Add(uint32(0), uint32(0), string(frame{flags: flagProbe, offset: 1, round: 2, gap: 3}.header()))
	f.Add(uint32(0), uint32(0), string(waybill{packing: packing{size: 2, literal: 1}}.appendTo(nil)))
	f.Fuzz(func(t *testing.T, size, literal uint32, packed string) {
		if read, ok := parseFrame(packed); ok && string(read.header()) != packed {
			t.Errorf("the header % x came back as % x", packed, read.header())
		}
		if read, ok := parseWaybill(packed); ok && string(read.appendTo(nil)) != packed {
			t.Errorf("the waybill % x came back as % x", packed, read.appendTo(nil))
		}
		header := waybill{packing: packing{size: size, literal: literal}}.appendTo(nil)
		bill, ok := parseWaybill(string(header))
		if !ok {
			return
		}
		c := newCrossing()
		c.carry(t, loadOf(1, noise()[:100]), 1)
		if data, ok := c.unpack(bill.packing, packed); ok && len(data) != int(size) {
			t.Errorf("%d bytes came out, not %d", len(data), size)
		}
	})
}
