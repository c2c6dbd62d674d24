package dataimport

import "slices"

// A Result counts what has been carried over, and what has not.
type Result struct {
	Sessions, Subscriptions, Retained int
	// Queued and InFlight count the messages for each session.
	Queued, InFlight int
	// Incoming counts the QoS 2 messages that awaited a PUBREL, and have been given to their subscribers.
	Incoming int
	// UnknownUsers counts the sessions whose user the file does not tell.
	UnknownUsers int
	// Bridges are the client ids of the sessions that look like those of Mosquitto's bridges.
	Bridges []string
	// PossibleBridges are those that may as well be another client's, such as a bridge from another broker.
	PossibleBridges []string
	LeftOut         []Omission
}

// A Kind is a noun for what has been left out.
type Kind string

// The kinds.
const (
	KindSession      Kind = "session"
	KindSubscription Kind = "subscription"
	KindMessage      Kind = "message"
	KindQueued       Kind = "queued message"
	KindRetained     Kind = "retained message"
	KindProperty     Kind = "user property name"
)

// A Reason says why something has been left out. It is empty for what has not.
type Reason string

const (
	expired           Reason = "expired"
	ended             Reason = "was to end with its connection"
	reservedID        Reason = "HeirMQ reserves the client id"
	controlCharacters Reason = "control characters in a name"
	sessionLeftOut    Reason = "the session is left out"
	noSession         Reason = "no session or no filter in the file"
	noReceiver        Reason = "for a client that was connected without a persistent session, unless the file is cut short"
	invalidFilter     Reason = "the filter is not valid"
	otherMeaning      Reason = "the filter has another meaning in HeirMQ"
	invalidTopic      Reason = "the topic is not valid"
	reservedTopic     Reason = "only the broker itself may publish on the topic"
	invalidProperties Reason = "MQTT 5 does not allow the properties"
	reservedProperty  Reason = "HeirMQ reserves the names that begin with heir-"
	qosZero           Reason = "HeirMQ stores no message at QoS 0"
)

// An Omission counts the things of one kind that have been left out for one reason.
type Omission struct {
	Kind   Kind
	Reason Reason
	Count  int
	// Examples are the first few client ids, filters or topics.
	Examples []string
}

const maxExamples = 3

func (r *Result) leaveOut(kind Kind, reason Reason, example string, count int) {
	if count == 0 {
		return
	}
	i := slices.IndexFunc(r.LeftOut, func(o Omission) bool { return o.Kind == kind && o.Reason == reason })
	if i < 0 {
		i, r.LeftOut = len(r.LeftOut), append(r.LeftOut, Omission{Kind: kind, Reason: reason})
	}
	o := &r.LeftOut[i]
	if o.Count += count; example != "" && len(o.Examples) < maxExamples && !slices.Contains(o.Examples, example) {
		o.Examples = append(o.Examples, example)
	}
}
