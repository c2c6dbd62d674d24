package broker

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// checkName refuses a filter, a client id or a user name with a control character, which
// would break the clients to whom it is shown.
func (s *Settings) checkName(what, name string, reason packet.Reason) *packet.Error {
	if s.AllowControlCharacters || !packet.HasControl(name) {
		return nil
	}
	return packet.Errorf(reason, "%s %s", what, holdsControl)
}

func (s *Settings) checkNames(clientID, user string) *packet.Error {
	return cmp.Or(s.checkName("the client id", clientID, packet.ClientIDNotValid), s.checkName("the user name", user, packet.BadUserNameOrPassword))
}

const holdsControl = "holds a control character or a noncharacter, and allow-control-characters is off"

// refusesTopic is checkName for a message's topic and its Response Topic.
func (s *Settings) refusesTopic(name string, properties []byte) bool {
	return !s.AllowControlCharacters && (packet.HasControl(name) || len(properties) > 0 && packet.HasControl(packet.ResponseTopic(properties)))
}

// maskControls keeps from MQTT clients the control characters that are not refused: those
// in the other properties, and those of a message that was accepted while they were allowed.
func (w *Worker) maskControls(p *packet.Publish) *packet.Publish {
	if !w.broker.settings.AllowControlCharacters {
		p.MaskControls()
	}
	return p
}
