package rules

import (
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// RequestedExpiry is the session expiry interval that a CONNECT of any version asks for.
func RequestedExpiry(request *packet.Connect) uint32 {
	if request.Version != packet.V5 && !request.CleanStart {
		return session.NeverExpires
	}
	return request.SessionExpirySeconds
}

// CheckConnect makes the checks of a CONNECT that need no login.
func (s *Settings) CheckConnect(request *packet.Connect) *packet.Error {
	switch {
	case request.ClientID == "" && (request.Version == packet.V31 || request.Version == packet.V311 && !request.CleanStart):
		return packet.Errorf(packet.ClientIDNotValid, "the client id is empty, which MQTT %s does not allow here", request.Version)
	case request.AuthMethod != "": // [MQTT-4.12.0-1]
		return packet.Errorf(packet.BadAuthenticationMethod, "no enhanced authentication method is supported")
	}
	if refusal := s.CheckNames(request.ClientID, request.Username); refusal != nil || request.Will == nil {
		return refusal
	}
	if err := topic.CheckName(request.Will.Topic, s.Limits.MaxTopicLevels); err != nil {
		return packet.Errorf(packet.TopicNameInvalid, "the will's topic: %v", err)
	}
	if s.RefusesTopic(request.Will.Topic, request.Will.Properties) {
		return packet.Errorf(packet.TopicNameInvalid, "the will's topic or Response Topic %s", refuse.HoldsControl)
	}
	return nil
}

// Negotiate returns the CONNACK that tells a client its terms. The embedding program has no limit on its keep-alive.
func (s *Settings) Negotiate(request *packet.Connect, clientID string, embedded bool) packet.Connack {
	answer := packet.Connack{
		ReceiveMaximum:    uint16(s.Limits.ReceiveMaximum),
		TopicAliasMaximum: uint16(s.Limits.MaxTopicAliases),
		MaximumPacketSize: uint32(min(s.Limits.MaxPacketSize, packet.MaxSize)),
	}
	if limited := s.LimitExpiry(RequestedExpiry(request)); limited != RequestedExpiry(request) {
		answer.SessionExpirySeconds = limited
	}
	if request.Version != packet.V5 {
		return answer
	}
	if request.ClientID == "" {
		answer.AssignedClientID = clientID
	}
	asked := request.KeepAliveSeconds
	if limit := uint16(s.Limits.MaxKeepAlive / time.Second); limit > 0 && !embedded && (asked == 0 || asked > limit) {
		answer.KeepAliveSeconds = limit
	}
	return answer
}

// TagsAtConnect sets the keys that come from a client's login, and those that it may set
// itself. Its other keys stay as they are.
func (s *Settings) TagsAtConnect(set tag.Set, request *packet.Connect, identity auth.Identity) (_ tag.Set, faults error) {
	given := make(map[string][]string)
	for _, property := range request.UserProperties {
		key, value, _ := strings.Cut(property.Value, "=")
		if property.Name == "heir-tag" && slices.Contains(s.ClientTagKeys, key) {
			given[key] = append(given[key], value)
		}
	}
	return s.TagsAfterLogin(set, given, identity)
}
