package wire

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
)

func TestPublishIsParsedOnlyOnceWhole(t *testing.T) {
	for _, version := range []Version{V311, V5} {
		want := Publish{Topic: []byte("bench/a"), Payload: bytes.Repeat([]byte{7}, 200), PacketID: 513, QoS: 1, Retain: true}
		packet := AppendPublish(nil, version, want)
		for length := range packet {
			if _, size, err := Split(packet[:length]); size != 0 || err != nil {
				t.Fatalf("%d bytes gave size %d, error %v", length, size, err)
			}
		}
		body, size, err := Split(packet)
		var got Publish
		if err := errors.Join(err, got.Parse(version, packet[0], body)); err != nil || size != len(packet) || !reflect.DeepEqual(got, want) {
			t.Errorf("version %d: got %+v, size %d, error %v", version, got, size, err)
		}
		for length := range len(body) - len(want.Payload) {
			if got.Parse(version, packet[0], body[:length]) == nil {
				t.Errorf("version %d: a body cut at %d was accepted", version, length)
			}
		}
	}
}

func TestSplitRefusesBadLengths(t *testing.T) {
	for _, packet := range [][]byte{{0x30, 0xff, 0xff, 0xff, 0xff}, {0x30, 0xff, 0xff, 0xff, 0x7f}} {
		if _, _, err := Split(packet); err == nil {
			t.Errorf("% x was accepted", packet)
		}
	}
}

func TestReceiveMaximumIsFoundAmongOtherProperties(t *testing.T) {
	body := []byte{1, 0, 17, 0x26, 0, 1, 0x21, 0, 1, 0x21, 0x27, 0, 0x21, 0, 0, 0x21, 0, 20, 0x24, 1}
	connack, err := ParseConnack(V5, body)
	if want := (Connack{SessionPresent: true, ReceiveMaximum: 20}); err != nil || connack != want {
		t.Errorf("got %+v, %v", connack, err)
	}
}

func TestRefusalsAreErrors(t *testing.T) {
	if _, err := ParseConnack(V311, []byte{0, 5}); !errors.Is(err, RefusedError(5)) {
		t.Errorf("a refusing CONNACK gave %v", err)
	}
	if _, err := ParsePuback([]byte{0, 1, 0x87}); err == nil {
		t.Error("a refusing PUBACK was accepted")
	}
	if CheckSuback(V5, []byte{0, 1, 0, 1, 0}, 1) == nil {
		t.Error("a lowered QoS was accepted")
	}
}
