package packet

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.golang/packets"
)

// TestAgreesWithPaho has an independent codec, which speaks only MQTT 5, read
// what we write. Then we read what it writes.
func TestAgreesWithPaho(t *testing.T) {
	long := strings.Repeat("é", 100) // needs lengths of two bytes
	none := &paho.Properties{}
	tags := []paho.User{{Key: "heir-tag", Value: long}}
	for _, test := range []struct {
		ours   appender
		theirs paho.Packet
	}{
		{&connect{Version: V5, ClientID: "c", CleanStart: true, KeepAliveSeconds: 9,
			HasUsername: true, Username: "u", HasPassword: true, Password: []byte("p"),
			SessionExpirySeconds: 1, ReceiveMaximum: 2, MaximumPacketSize: 3, TopicAliasMaximum: 4,
			AuthMethod: "m", UserProperties: []UserProperty{{"heir-tag", long}},
			// The will has no message properties, because Paho does not write them.
			Will: &Will{Topic: "w", Payload: []byte("x"), QoS: 1, Retain: true, DelaySeconds: 5}},
			&paho.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "c", CleanStart: true, KeepAlive: 9,
				UsernameFlag: true, Username: "u", PasswordFlag: true, Password: []byte("p"),
				Properties: &paho.Properties{SessionExpiryInterval: new(uint32(1)), ReceiveMaximum: new(uint16(2)),
					MaximumPacketSize: new(uint32(3)), TopicAliasMaximum: new(uint16(4)), AuthMethod: "m", User: tags},
				WillFlag: true, WillTopic: "w", WillMessage: []byte("x"), WillQOS: 1, WillRetain: true,
				WillProperties: &paho.Properties{WillDelayInterval: new(uint32(5))}}},
		{&Connack{SessionPresent: true, ReasonString: long, AssignedClientID: "c", ReceiveMaximum: 1,
			TopicAliasMaximum: 2, MaximumPacketSize: 3, KeepAliveSeconds: 4, SessionExpirySeconds: 5},
			&paho.Connack{SessionPresent: true, Properties: &paho.Properties{ReasonString: long, AssignedClientID: "c",
				ReceiveMaximum: new(uint16(1)), TopicAliasMaximum: new(uint16(2)), MaximumPacketSize: new(uint32(3)),
				ServerKeepAlive: new(uint16(4)), SessionExpiryInterval: new(uint32(5))}}},
		{&Connack{Reason: Banned}, &paho.Connack{ReasonCode: paho.ConnackBanned, Properties: none}},
		{&Publish{Topic: "a", Payload: []byte(long)}, &paho.Publish{Topic: "a", Payload: []byte(long), Properties: none}},
		{&Publish{Topic: long, Payload: []byte("x"), QoS: 2, PacketID: 7, Dup: true, Retain: true,
			ExpirySeconds: 1, HasExpiry: true, Alias: 2, SubscriptionIDs: []uint32{20_000},
			Properties: wire(messageWire), Reserved: UserProperty{"heir-tag", long}.Append(nil)},
			&paho.Publish{Topic: long, Payload: []byte("x"), QoS: 2, PacketID: 7, Duplicate: true, Retain: true,
				Properties: &paho.Properties{MessageExpiry: new(uint32(1)), TopicAlias: new(uint16(2)), SubscriptionIdentifier: new(20_000),
					PayloadFormat: new(byte(1)), ContentType: "t", ResponseTopic: "r", CorrelationData: []byte{0, 0xFF},
					User: []paho.User{{Key: "k", Value: "v"}, tags[0]}}}},
		{Ack{TypePuback, 1, NoMatchingSubscribers}, &paho.Puback{PacketID: 1, ReasonCode: paho.PubackNoMatchingSubscribers, Properties: none}},
		{Ack{TypePubrec, 2, QuotaExceeded}, &paho.Pubrec{PacketID: 2, ReasonCode: paho.PubrecQuotaExceeded, Properties: none}},
		{Ack{TypePubrel, 3, Success}, &paho.Pubrel{PacketID: 3, Properties: none}},
		{Ack{TypePubcomp, 4, PacketIDNotFound}, &paho.Pubcomp{PacketID: 4, ReasonCode: paho.PubcompPacketIdentifierNotFound, Properties: none}},
		{&Subscribe{PacketID: 5, SubscriptionID: MaxSize, UserProperties: []UserProperty{{"heir-tag", long}}, Requests: []Request{
			{"a/#", Options{QoS: 1, NoLocal: true, RetainHandling: RetainNever}}, {"+", Options{QoS: 2, RetainAsPublished: true}}}},
			&paho.Subscribe{PacketID: 5, Properties: &paho.Properties{SubscriptionIdentifier: new(MaxSize), User: tags},
				Subscriptions: []paho.SubOptions{
					{Topic: "a/#", QoS: 1, NoLocal: true, RetainHandling: 2}, {Topic: "+", QoS: 2, RetainAsPublished: true}}}},
		{FilterAck{TypeSuback, 5, []Reason{1, NotAuthorized}},
			&paho.Suback{PacketID: 5, Reasons: []byte{paho.SubackGrantedQoS1, paho.SubackNotauthorized}, Properties: none}},
		{&Unsubscribe{6, []string{"a", long}}, &paho.Unsubscribe{PacketID: 6, Topics: []string{"a", long}, Properties: none}},
		{FilterAck{TypeUnsuback, 6, []Reason{NoSubscriptionExisted}},
			&paho.Unsuback{PacketID: 6, Reasons: []byte{paho.UnsubackNoSubscriptionFound}, Properties: none}},
		{empty(TypePingreq), &paho.Pingreq{}},
		{empty(TypePingresp), &paho.Pingresp{}},
		{Disconnect{Reason: SessionTakenOver, ReasonString: long, SessionExpirySeconds: 1, HasSessionExpiry: true},
			&paho.Disconnect{ReasonCode: paho.DisconnectSessionTakenOver,
				Properties: &paho.Properties{ReasonString: long, SessionExpiryInterval: new(uint32(1))}}},
	} {
		data := test.ours.Append(nil, V5)
		t.Run(whole(t, data).Type.String(), func(t *testing.T) {
			stream := bytes.NewBuffer(data)
			read, err := paho.ReadPacket(stream)
			if err != nil || stream.Len() != 0 {
				t.Fatalf("Paho left %d bytes, error %v", stream.Len(), err)
			}
			if got, want := spelledOut(t, read.Content), spelledOut(t, test.theirs); got != want {
				t.Errorf("Paho read %s\nwant %s", got, want)
			}

			var written bytes.Buffer
			if _, err := test.theirs.WriteTo(&written); err != nil {
				t.Fatal(err)
			}
			got, err := decode(whole(t, written.Bytes()), V5)
			if err != nil || written.Bytes()[0] != data[0] || got != nil && !bytes.Equal(got.Append(nil, V5), data) {
				t.Errorf("we read %+v, error %v\nwant %+v", got, err, test.ours)
			}
		})
	}
}

// spelledOut shows the values behind the pointers in Paho's properties.
func spelledOut(t *testing.T, p paho.Packet) string {
	text, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
