package rules

import (
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// MayPublish keeps clients out of the topics that speak for the broker, and
// then asks the ACL.
func MayPublish(rights *auth.Rights, name string) auth.Verdict {
	if name[0] == '$' && Reserved(name) {
		return auth.Deny
	}
	return rights.Check(auth.Write, name)
}

// Reserved reports whether a topic speaks for the broker, or is the start of a filter.
func Reserved(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	switch first + "/" {
	case succession.Prefix, topic.SharePrefix, tag.Prefix:
		return true
	case sys.Prefix:
		return !topic.Match(sys.BridgeStateFilter, name)
	}
	return false
}

// checkSize holds a message that came in no packet to the limit on packets.
func (s *Settings) checkSize(m *message.Message) error {
	if size, limit := PacketSize(m), int(min(s.Limits.MaxPacketSize, packet.MaxSize)); size > limit {
		return packet.Errorf(packet.PacketTooLarge, "a message of %d bytes is over the packet size limit of %d", size, limit)
	}
	return nil
}

// PacketSize is that of the PUBLISH in which a client would have sent the message.
func PacketSize(m *message.Message) int {
	p := packet.Publish{Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, QoS: m.QoS, HasExpiry: m.Expires != 0}
	return p.Size(packet.V5)
}

// CheckMessage judges one that came in no packet. The error is for one that can never be accepted.
func (s *Settings) CheckMessage(m *message.Message) (refuse.Reason, error) {
	if err := topic.CheckName(m.Topic, s.Limits.MaxTopicLevels); err != nil {
		return refuse.None, packet.Errorf(packet.TopicNameInvalid, "%v", err)
	}
	if err := s.checkSize(m); err != nil {
		return refuse.None, err
	}
	if s.RefusesTopic(m.Topic, m.Properties) {
		return refuse.Control, nil
	}
	return refuse.None, nil
}

// CheckUnrestricted says why not even a publisher with every right may send a message.
func (s *Settings) CheckUnrestricted(m *message.Message) error {
	if err := topic.CheckName(m.Topic, s.Limits.MaxTopicLevels); err != nil {
		return err
	}
	if Reserved(m.Topic) {
		return refuse.Denied
	}
	if s.RefusesTopic(m.Topic, m.Properties) {
		return refuse.Control
	}
	return s.checkSize(m)
}
