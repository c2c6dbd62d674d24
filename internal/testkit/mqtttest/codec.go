package mqtttest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	old "github.com/eclipse/paho.mqtt.golang/packets"
)

// A Version is a protocol level. Packets of every version are held in Paho's
// MQTT 5 types, and coded by Paho, so no test checks the broker's codec with itself.
type Version byte

// The versions of MQTT.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string { return map[Version]string{V31: "3.1", V311: "3.1.1", V5: "5"}[v] }

// EachVersion runs a parallel subtest for each version.
func EachVersion(t *testing.T, test func(t *testing.T, version Version)) {
	for _, version := range []Version{V31, V311, V5} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

// Encode returns the bytes of what a client sends, leaving out what the version
// does not have. It panics on a packet that has no such form.
func (v Version) Encode(all ...packets.Packet) []byte {
	var data bytes.Buffer
	for _, p := range all {
		var err error
		if hello, ok := p.(*packets.Connect); ok && v == V5 && hello.WillFlag {
			err = writeWithWill(&data, *hello)
		} else if v == V5 {
			_, err = p.WriteTo(&data)
		} else {
			err = downgrade(p).Write(&data)
		}
		if err != nil {
			panic(err)
		}
	}
	return data.Bytes()
}

// writeWithWill makes up for Paho, which leaves out those of a will's
// properties that are also a PUBLISH's.
func writeWithWill(data *bytes.Buffer, hello packets.Connect) error {
	properties, err := hello.WillProperties.Pack(packets.PUBLISH)
	if err != nil {
		return err
	}
	if given := hello.WillProperties; given != nil && given.WillDelayInterval != nil {
		properties = binary.BigEndian.AppendUint32(append(properties, packets.PropWillDelayInterval), *given.WillDelayInterval)
	}
	hello.WillProperties = nil
	whole, err := hello.Buffers()
	if err != nil {
		return err
	}
	// With nothing after the client id, the packet ends where the properties go.
	hello.WillFlag, hello.UsernameFlag, hello.PasswordFlag = false, false, false
	start, err := hello.Buffers()
	if err != nil {
		return err
	}
	at := len(start[0])
	body := slices.Concat(whole[0][:at], binary.AppendUvarint(nil, uint64(len(properties))), properties, whole[0][at+1:])
	data.Write(Frame(packets.CONNECT<<4, string(body)))
	return nil
}

// Frame puts a true length between a packet's first byte and its body.
func Frame(first byte, body string) []byte {
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func downgrade(p packets.Packet) old.ControlPacket {
	header := func(kind, qos byte) old.FixedHeader { return old.FixedHeader{MessageType: kind, Qos: qos} }
	switch p := p.(type) {
	case *packets.Connect:
		return &old.ConnectPacket{
			FixedHeader: header(old.Connect, 0), ProtocolName: p.ProtocolName, ProtocolVersion: p.ProtocolVersion,
			ClientIdentifier: p.ClientID, CleanSession: p.CleanStart, Keepalive: p.KeepAlive,
			WillFlag: p.WillFlag, WillQos: p.WillQOS, WillRetain: p.WillRetain, WillTopic: p.WillTopic, WillMessage: p.WillMessage,
			UsernameFlag: p.UsernameFlag, Username: p.Username, PasswordFlag: p.PasswordFlag, Password: p.Password,
		}
	case *packets.Publish:
		return &old.PublishPacket{
			FixedHeader: old.FixedHeader{MessageType: old.Publish, Dup: p.Duplicate, Qos: p.QoS, Retain: p.Retain},
			TopicName:   p.Topic, MessageID: p.PacketID, Payload: p.Payload,
		}
	case *packets.Puback:
		return &old.PubackPacket{FixedHeader: header(old.Puback, 0), MessageID: p.PacketID}
	case *packets.Pubrec:
		return &old.PubrecPacket{FixedHeader: header(old.Pubrec, 0), MessageID: p.PacketID}
	case *packets.Pubrel:
		return &old.PubrelPacket{FixedHeader: header(old.Pubrel, 1), MessageID: p.PacketID}
	case *packets.Pubcomp:
		return &old.PubcompPacket{FixedHeader: header(old.Pubcomp, 0), MessageID: p.PacketID}
	case *packets.Subscribe:
		subscribe := &old.SubscribePacket{FixedHeader: header(old.Subscribe, 1), MessageID: p.PacketID}
		for _, s := range p.Subscriptions {
			subscribe.Topics, subscribe.Qoss = append(subscribe.Topics, s.Topic), append(subscribe.Qoss, s.QoS)
		}
		return subscribe
	case *packets.Unsubscribe:
		return &old.UnsubscribePacket{FixedHeader: header(old.Unsubscribe, 1), MessageID: p.PacketID, Topics: p.Topics}
	case *packets.Pingreq:
		return old.NewControlPacket(old.Pingreq)
	case *packets.Disconnect:
		return old.NewControlPacket(old.Disconnect)
	}
	panic(fmt.Sprintf("a client has no %T before MQTT 5", p))
}

// readFrame returns one whole packet, and the part of it after the fixed header.
func readFrame(input *bufio.Reader) (frame, body []byte, err error) {
	first, err := input.ReadByte()
	if err != nil {
		return nil, nil, err
	}
	length, err := binary.ReadUvarint(input)
	if err != nil {
		return nil, nil, err
	}
	frame = append(binary.AppendUvarint([]byte{first}, length), make([]byte, length)...)
	body = frame[len(frame)-int(length):]
	_, err = io.ReadFull(input, body)
	return frame, body, err
}

// decode reads what a broker sends. A PUBLISH becomes a [*Message].
func (v Version) decode(frame, body []byte) (packets.Packet, error) {
	if v != V5 {
		return upgrade(frame)
	}
	p, err := packets.ReadPacket(bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	if publish, ok := p.Content.(*packets.Publish); ok {
		return &Message{Publish: *publish, SubscriptionIDs: subscriptionIDs(publish, body), Size: len(frame)}, nil
	}
	return p.Content, nil
}

func upgrade(frame []byte) (packets.Packet, error) {
	p, err := old.ReadPacket(bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	// Paho overlooks trailing bytes, such as those of MQTT 5.
	var again bytes.Buffer
	if err := p.Write(&again); err != nil || !bytes.Equal(again.Bytes(), frame) {
		return nil, fmt.Errorf("it is not the plain form of %s", p)
	}
	none, id := new(packets.Properties), p.Details().MessageID
	switch p := p.(type) {
	case *old.ConnackPacket:
		return &packets.Connack{SessionPresent: p.SessionPresent, ReasonCode: p.ReturnCode, Properties: none}, nil
	case *old.PublishPacket:
		return &Message{Size: len(frame), Publish: packets.Publish{
			Topic: p.TopicName, Payload: p.Payload, QoS: p.Qos, Retain: p.Retain, Duplicate: p.Dup, PacketID: id, Properties: none,
		}}, nil
	case *old.PubackPacket:
		return &packets.Puback{PacketID: id, Properties: none}, nil
	case *old.PubrecPacket:
		return &packets.Pubrec{PacketID: id, Properties: none}, nil
	case *old.PubrelPacket:
		return &packets.Pubrel{PacketID: id, Properties: none}, nil
	case *old.PubcompPacket:
		return &packets.Pubcomp{PacketID: id, Properties: none}, nil
	case *old.SubackPacket:
		return &packets.Suback{PacketID: id, Reasons: p.ReturnCodes, Properties: none}, nil
	case *old.UnsubackPacket:
		return &packets.Unsuback{PacketID: id, Properties: none}, nil
	case *old.PingrespPacket:
		return new(packets.Pingresp), nil
	}
	return nil, fmt.Errorf("a broker has no %T before MQTT 5", p)
}
