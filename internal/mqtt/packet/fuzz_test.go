package packet

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func seeds() [][]byte {
	var all [][]byte
	for _, v := range slices.Concat(canonical, accepted) {
		all = append(all, wire(v.wire))
	}
	for _, fault := range faults {
		all = append(all, fault.data)
	}
	return all
}

// checkStable reports whether the frame decodes. If it does, encoding and
// decoding it again must change nothing.
func checkStable(t *testing.T, f Frame, version Version) bool {
	first, err := decode(f, version)
	if err != nil {
		if fault, ok := errors.AsType[*Error](err); !ok || !fault.Reason.Failed() || fault.Cause == "" {
			t.Fatalf("%v %+v: the error %#v gives no reason", version, f, err)
		}
	}
	if err != nil || first == nil {
		return false
	}
	encoded := first.Append(nil, version)
	if p, ok := first.(*Publish); ok && p.Size(version) != len(encoded) {
		t.Fatalf("%v %+v: Size is %d, encoded in %d", version, p, p.Size(version), len(encoded))
	}
	if p, ok := first.(*Publish); ok {
		var decoded, again Properties
		decoded.Decode(p.Properties)
		written, err := decoded.Encode()
		if again.Decode(written); err != nil || fmt.Sprint(again) != fmt.Sprint(decoded) || !slices.Equal(decoded.User, slices.Collect(UserProperties(p.Properties))) {
			t.Fatalf("the properties %+v came back as %+v, %v", decoded, again, err)
		}
	}
	if second, err := decode(whole(t, encoded), version); err != nil || !reflect.DeepEqual(first, second) {
		t.Fatalf("%v %+v: error %v\n first %+v\nsecond %+v", version, f, err, first, second)
	}
	return true
}

// checkStream reads data in every version, and counts the packets that decoded.
func checkStream(t *testing.T, data []byte) (decoded int) {
	original := bytes.Clone(data)
	for rest := data; ; {
		f, err := Split(rest, MaxSize)
		if err != nil || f.Size() == 0 {
			break
		}
		for _, version := range versions {
			if checkStable(t, f, version) {
				decoded++
			}
		}
		rest = rest[f.Size():]
	}
	if !bytes.Equal(data, original) {
		t.Fatalf("decoding changed its input % x", original)
	}
	return decoded
}

func FuzzDecode(f *testing.F) {
	for _, seed := range seeds() {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkStream(t, data)
		if id, size := PlainPuback(data); size > 0 {
			if ack, err := DecodeAck(whole(t, data[:size]), V5); err != nil || ack != (Ack{Type: TypePuback, PacketID: id}) {
				t.Fatalf("% x is %+v, %v", data[:size], ack, err)
			}
		}
	})
}

func TestMutatedPackets(t *testing.T) {
	const rounds = 30_000
	random, seeds := rand.New(rand.NewPCG(1, 2)), seeds()
	decoded := 0
	for range rounds {
		seed := seeds[random.IntN(len(seeds))]
		data := slices.Concat(seed[:1], whole(t, seed).Body)
		for range 1 + random.IntN(3) {
			switch at := random.IntN(len(data)); random.IntN(5) {
			case 0:
				data[at] ^= 1 << random.IntN(8)
			case 1:
				data[at] += byte(random.IntN(5) - 2)
			case 2:
				data = slices.Insert(data, at+1, byte(random.Uint32()))
			case 3:
				data = slices.Delete(data, max(at, 1), at+1)
			case 4:
				other := seeds[random.IntN(len(seeds))]
				data = append(data[:at+1], other[random.IntN(len(other)):]...)
			}
		}
		// A wrong remaining length would keep most mutants from the decoders.
		decoded += checkStream(t, prefixLength(data, 1))
	}
	if decoded < rounds/10 {
		t.Errorf("only %d decodings succeeded, too few to test the encoders", decoded)
	}
}

// FuzzDecodeAnswers is about what only a bridge reads.
func FuzzDecodeAnswers(f *testing.F) {
	f.Add((&Connack{ReceiveMaximum: 20, ReasonString: "why", UserProperties: []UserProperty{{Name: BridgeProperty}}}).Append(nil, V5))
	f.Add([]byte("\x20\x07\x01\x00\x04\x24\x01\x25\x00"))
	f.Add(FilterAck{Type: TypeSuback, PacketID: 1, Reasons: []Reason{2, NotAuthorized}}.Append(nil, V5))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, _ := Split(data, MaxSize)
		if first, err := DecodeConnack(frame, V5); err == nil && frame.Type == TypeConnack && first.Reason == Success {
			first.NoQoS1, first.NoQoS2, first.NoRetain, first.MaximumPacketSize = false, false, false, min(first.MaximumPacketSize, MaxSize)
			if second, err := DecodeConnack(whole(t, first.Append(nil, V5)), V5); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("%+v came back as %+v, %v", first, second, err)
			}
		}
		if first, err := DecodeFilterAck(frame, V5); err == nil && frame.Type == TypeSuback {
			if second, err := DecodeFilterAck(whole(t, first.Append(nil, V5)), V5); err != nil || second.PacketID != first.PacketID || len(second.Reasons) != len(first.Reasons) {
				t.Fatalf("%+v came back as %+v, %v", first, second, err)
			}
		}
	})
}
