package packet

import (
	"bytes"
	"testing"
)

func TestSplitTakesOnePacketAtATime(t *testing.T) {
	stream := wire("c0 00  3b 05 0001 'a' 0001  e0")
	for _, want := range []Frame{{TypePingreq, 0, 2, nil}, {TypePublish, 0x0B, 7, wire("0001 'a' 0001")}, {}} {
		got, err := Split(stream, 7)
		if err != nil || got.Type != want.Type || got.Flags != want.Flags || got.Size() != want.Size() || !bytes.Equal(got.Body, want.Body) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		stream = stream[got.Size():]
	}
}

func TestSplitRefusesBeforeTheBodyArrives(t *testing.T) {
	for _, test := range []struct {
		words  string
		limit  int
		reason Reason
		cause  string
	}{
		{"30 05", 6, PacketTooLarge, "PUBLISH of 7 bytes is over the packet size limit of 6"},
		{"10 ffffff7f", 16 << 20, PacketTooLarge, "CONNECT of 268435460 bytes"},
		{"30 80808080", MaxSize, MalformedPacket, "past four bytes"},
	} {
		_, err := Split(wire(test.words), test.limit)
		wantError(t, err, test.reason, test.cause)
	}
}

func TestSplitAllocatesNothingForAClaimedLength(t *testing.T) {
	data := wire("30 8080807f 0001 'a'")
	allocations := testing.AllocsPerRun(10, func() {
		if f, err := Split(data, MaxSize); f.Size() != 0 || err != nil {
			t.Fatalf("got %+v, %v", f, err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestRemainingLengthBoundaries(t *testing.T) {
	for length, words := range map[int]string{
		127: "7f", 128: "8001", 16_383: "ff7f", 16_384: "808001", 2_097_151: "ffff7f", 2_097_152: "80808001",
	} {
		for first, p := range map[string]appender{
			"30": &Publish{Topic: "a", Payload: make([]byte, length-3)},
			"90": FilterAck{TypeSuback, 1, make([]Reason, length-2)},
		} {
			data := p.Append(nil, V311)
			if !bytes.HasPrefix(data, wire(first+words)) || len(whole(t, data).Body) != length {
				t.Errorf("a body of %d bytes starts % .5x, want %s %s", length, data, first, words)
			}
			checkStable(t, whole(t, data), V311)
		}
	}
}
