package packet

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

func plainPublish() *Publish {
	return &Publish{Topic: "site/7/sensor/temperature", Payload: make([]byte, 64), QoS: 1, PacketID: 1}
}

func richPublish() *Publish {
	p := plainPublish()
	p.Dup, p.Retain, p.Alias, p.ExpirySeconds, p.HasExpiry = true, true, 3, 60, true
	p.Properties, p.Reserved = wire(messageWire), UserProperty{"heir-for", "w"}.Append(nil)
	p.SubscriptionIDs = []uint32{300}
	return p
}

var publishCases = []struct {
	name    string
	version Version
	packet  *Publish
}{
	{"3.1.1", V311, plainPublish()},
	{"5.0", V5, plainPublish()},
	{"5.0 with properties", V5, richPublish()},
}

func TestReusedPublishAllocatesNothing(t *testing.T) {
	for _, test := range publishCases {
		data := test.packet.Append(nil, test.version)
		var p Publish
		var out []byte
		allocations := testing.AllocsPerRun(10, func() {
			f, _ := Split(data, MaxSize)
			if err := p.Decode(f, test.version); err != nil {
				t.Fatal(err)
			}
			out = p.Append(out[:0], test.version)
		})
		if allocations != 0 || !bytes.Equal(out, data) {
			t.Errorf("%s: %v allocations\n got % x\nwant % x", test.name, allocations, out, data)
		}
	}
}

func TestReusedPublishForgetsTheLastPacket(t *testing.T) {
	want := &Publish{Topic: "a"}
	for _, version := range versions {
		p := richPublish()
		err := p.Decode(whole(t, want.Append(nil, version)), version)
		// Printing makes nil and empty slices equal.
		if err != nil || fmt.Sprint(p) != fmt.Sprint(want) {
			t.Errorf("%v: got %+v, %v", version, p, err)
		}
	}
}

func TestUserProperties(t *testing.T) {
	encoded := UserProperty{"k", "é"}.Append(wire(messageWire))
	if got, want := slices.Collect(UserProperties(encoded)), []UserProperty{{"k", "v"}, {"k", "é"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for first := range UserProperties(encoded) {
		if first.Value != "v" {
			t.Errorf("the first is %v", first)
		}
		break
	}
	if got := slices.Collect(UserProperties(encoded[:len(encoded)-1])); len(got) != 1 {
		t.Errorf("with the second cut short, got %v", got)
	}
}

func BenchmarkPublishDecode(b *testing.B) {
	for _, test := range publishCases {
		b.Run(test.name, func(b *testing.B) {
			data := test.packet.Append(nil, test.version)
			var p Publish
			b.ReportAllocs()
			for b.Loop() {
				f, _ := Split(data, MaxSize)
				if err := p.Decode(f, test.version); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkPublishEncode(b *testing.B) {
	for _, test := range publishCases {
		b.Run(test.name, func(b *testing.B) {
			var out []byte
			b.ReportAllocs()
			for b.Loop() {
				out = test.packet.Append(out[:0], test.version)
			}
		})
	}
}
