package rules

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// CheckName refuses a filter, a client id or a user name with a control character, which
// would break the clients to whom it is shown.
func (s *Settings) CheckName(what, name string, reason packet.Reason) *packet.Error {
	if s.AllowControlCharacters || !packet.HasControl(name) {
		return nil
	}
	return packet.Errorf(reason, "%s %s", what, refuse.HoldsControl)
}

// CheckNames applies it to a login.
func (s *Settings) CheckNames(clientID, user string) *packet.Error {
	return cmp.Or(s.CheckName("the client id", clientID, packet.ClientIDNotValid), s.CheckName("the user name", user, packet.BadUserNameOrPassword))
}

// RefusesTopic is CheckName for a message's topic and its Response Topic.
func (s *Settings) RefusesTopic(name string, properties []byte) bool {
	return !s.AllowControlCharacters && (packet.HasControl(name) || len(properties) > 0 && packet.HasControl(packet.ResponseTopic(properties)))
}
