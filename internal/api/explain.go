package api

// A Question asks what would become of a message.
type Question struct {
	From  string `json:"from"`
	Topic string `json:"topic"`
	// To, unless empty, asks for one decision, that client's, even if no filter of its matches.
	To string `json:"to,omitempty"`
	// QoS is 1 unless given.
	QoS *byte `json:"qos,omitempty"`
	// User is the publisher's, for the ACL; that of its session unless given.
	User *string `json:"user,omitempty"`
}

// An Explanation answers a Question.
type Explanation struct {
	// Refused says why the broker would not accept the message, if it would not.
	Refused     string     `json:"refused,omitempty"`
	Subscribers []Decision `json:"subscribers"`
	// Omitted counts the subscribers past MaxDecisions.
	Omitted int `json:"omitted,omitempty"`
}

// MaxDecisions bounds Explanation.Subscribers. Those who get the message come first.
const MaxDecisions = 10_000

// A Decision is about one subscription whose filter matches the topic. If it is about a
// Question's To, and that has none, Filter is empty.
type Decision struct {
	Client string `json:"client"`
	Filter string `json:"filter"`
	// Delivered is set if the message would be sent or queued for the client, or
	// sent to its successor.
	Delivered bool `json:"delivered"`
	// Code names the reason for programs: sent, queued, inherited, set_aside,
	// refused, denied, no_local, offline, slow, queue_full, too_large, standby,
	// tags, other_member, replaced, no_filter or no_session.
	Code      string `json:"code"`
	Reason    string `json:"reason"`
	Successor string `json:"successor,omitempty"`
}
