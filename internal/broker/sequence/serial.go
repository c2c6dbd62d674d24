package sequence

import "strconv"

// Trials are the positions whose messages may have been sent ahead of their turn. Each of
// those is number 1 of a sequence of its own, whose id follows from the position. So it has
// the same id and number when its turn comes, whatever became of the trial.
type Trials struct {
	Stem  string `json:"stem"`
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

func (t Trials) cover(position uint64) bool {
	return t.Stem != "" && t.First <= position && position <= t.Last
}

func (t Trials) id(position uint64) string { return t.Stem + "-" + strconv.FormatUint(position, 10) }

// A Serial is a sending end that has one message under way at a time, and names its
// sequences itself. A message keeps its id and number for good, no two messages share
// them, and a number is used only once all below it have been accepted.
type Serial struct {
	state SourceState
	newID func() string
	// ahead is the position of the last trial that was accepted.
	ahead uint64
}

// NewSerial goes on from a state, which may be zero.
func NewSerial(state SourceState, newID func() string) *Serial {
	return &Serial{state: state, newID: newID}
}

// State returns what must be stored. If InTurn or Ahead has changed it, that comes before
// the message is sent.
func (s *Serial) State() SourceState { return s.state }

// InTurn numbers the oldest message.
func (s *Serial) InTurn(position uint64) (id string, number uint64) {
	switch state := &s.state; {
	case state.Trials.cover(position):
		state.ID, state.First = state.Trials.id(position), position
	case state.ID != "" && state.Next == position:
	case s.ahead+1 == position && state.Trials.cover(s.ahead):
		state.ID, state.First = state.Trials.id(s.ahead), s.ahead
	default:
		state.ID, state.First = s.newID(), position
	}
	s.state.Next = position
	return s.state.ID, position - s.state.First + 1
}

// Ahead numbers a message that is tried while the one last given to InTurn still waits.
func (s *Serial) Ahead(position uint64) (id string, number uint64) {
	trials := &s.state.Trials
	if trials.Last <= s.state.Next {
		*trials = Trials{Stem: s.newID(), First: s.state.Next + 1}
	}
	trials.Last = max(trials.Last, position)
	return trials.id(position), 1
}

// Accepted notes that the receiver has a message.
func (s *Serial) Accepted(position uint64) {
	if position == s.state.Next {
		s.state.Next++
	} else {
		s.ahead = position
	}
}

// Abandon gives up the sequence, all of whose messages have been accepted.
func (s *Serial) Abandon() { s.state.ID, s.state.First = "", 0 }
