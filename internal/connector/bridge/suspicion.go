package bridge

import (
	"errors"

	"github.com/heirmq/heirmq/internal/connector/bridge/socket"
)

// convictingCloses is how many connections in a row must survive their pings, and then close on one message.
const convictingCloses = 5

// A suspicion finds the message on which the other side closes the connection, which is the only way
// to refuse in MQTT 3. A bad link closes connections too, but at any moment: so a connection that
// ends before the suspect is sent takes away all that was held against it.
type suspicion struct {
	// end is one above the position of the oldest message that the last connection left unanswered.
	end uint64
	// stuck is set once two connections have ended on the same, which is then sent alone.
	stuck  bool
	closes int
	// found is one above the position of the last message that has been convicted.
	found uint64
}

// closed follows a connection that has left a message unanswered, and reports whether to blame that.
func (s *suspicion) closed(position uint64, alone bool, cause error) bool {
	goodbye, spoke := errors.AsType[disconnected](cause)
	blamed := spoke && blamesMessage(goodbye.reason)
	if !blamed && !errors.Is(cause, socket.ErrClosed) && (!spoke || !vague(goodbye.reason)) {
		s.doubt()
		return false
	}
	if s.stuck = blamed || alone || s.end == position+1; s.end != position+1 {
		s.end, s.closes = position+1, 0
	}
	if !alone {
		return false
	}
	if s.closes++; !blamed && s.closes < convictingCloses && !s.convicted(position) {
		return false
	}
	s.found, s.closes = max(s.found, position+1), 0
	return true
}

func (s *suspicion) convicted(position uint64) bool { return position < s.found }

// doubt follows a failure that no message can have caused.
func (s *suspicion) doubt() { s.closes = 0 }

// clear follows a message that has been accepted.
func (s *suspicion) clear() { *s = suspicion{found: s.found} }
