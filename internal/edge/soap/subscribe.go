package soap

import (
	"encoding/xml"
	"fmt"
	"time"
)

// Reliability is how a subscriber wants its messages. Its values are stored.
type Reliability string

// The values of the subscription policy heir:Delivery.
const (
	// Automatic is Reliable for a consumer that can do that, and Plain for another.
	Automatic Reliability = "auto"
	Reliable  Reliability = "reliable"
	Plain     Reliability = "plain"
)

// Subscribe asks for a subscription.
type Subscribe struct {
	Consumer    Reference
	Expression  Expression
	Termination Deadline
	Reliability Reliability
}

// Renew moves the end of a subscription.
type Renew struct{ Termination Deadline }

// Unsubscribe ends a subscription.
type Unsubscribe struct{}

// SubscribeResponse answers Subscribe. A zero Termination means never.
type SubscribeResponse struct {
	Address, ClientID string
	Now, Termination  time.Time
}

// RenewResponse answers Renew. A zero Termination means never.
type RenewResponse struct{ Now, Termination time.Time }

// UnsubscribeResponse answers Unsubscribe.
type UnsubscribeResponse struct{}

const (
	producerActions = notificationActions + "/NotificationProducer/"
	managerActions  = notificationActions + "/SubscriptionManager/"
)

func (*Subscribe) action() string           { return producerActions + "SubscribeRequest" }
func (*SubscribeResponse) action() string   { return producerActions + "SubscribeResponse" }
func (*Renew) action() string               { return managerActions + "RenewRequest" }
func (*RenewResponse) action() string       { return managerActions + "RenewResponse" }
func (*Unsubscribe) action() string         { return managerActions + "UnsubscribeRequest" }
func (*UnsubscribeResponse) action() string { return managerActions + "UnsubscribeResponse" }

func readNotificationBody(body *element, limits Limits) (Body, *Fault) {
	switch body.name.Local {
	case "Notify":
		return readNotify(body, limits)
	case "Subscribe":
		return readSubscribe(body)
	case "Renew":
		termination := body.child(nsNotification, "TerminationTime")
		if termination.value() == "" && !termination.flag(nsInstance, "nil") {
			return nil, Blame(`a Renew needs a wsnt:TerminationTime: a time, a duration, or xsi:nil="true" for never`)
		}
		return &Renew{Termination: Deadline(termination.value())}, nil
	case "Unsubscribe":
		return &Unsubscribe{}, nil
	}
	return nil, nil
}

func readSubscribe(body *element) (Body, *Fault) {
	s := &Subscribe{
		Expression:  Expression{Dialect: Concrete, Paths: []Path{{Filter: "#"}}},
		Termination: Deadline(body.child(nsNotification, "InitialTerminationTime").value()),
		Reliability: Automatic,
	}
	// Ignoring a misplaced filter would subscribe to everything.
	for _, part := range body.children {
		switch part.name.Local {
		case "ConsumerReference", "Filter", "InitialTerminationTime", "SubscriptionPolicy":
			if part == body.child(nsNotification, part.name.Local) {
				continue
			}
		default:
			if part.name.Space != nsNotification && part.name.Space != "" {
				continue
			}
		}
		return nil, NotificationFault(SubscribeCreationFailed, "%s is repeated, or does not belong in a Subscribe", describe(part.name))
	}
	var err error
	if s.Consumer, err = readReference(body.child(nsNotification, "ConsumerReference")); err != nil {
		return nil, NotificationFault(SubscribeCreationFailed, "wsnt:ConsumerReference: %v", err)
	}
	filters := body.child(nsNotification, "Filter")
	if filters.value() != "" {
		return nil, NotificationFault(InvalidTopicExpression, "a wsnt:Filter holds no text; put that into a wsnt:TopicExpression")
	}
	for i, filter := range filters.elements() {
		if i > 0 || !filter.is(nsNotification, "TopicExpression") {
			return nil, namingFault(InvalidFilter, "wsnt:UnknownFilter", filter.name,
				"the only filter is one wsnt:TopicExpression; join topics with | in the Full dialect, or give one a line in MQTT's")
		}
		var fault *Fault
		if s.Expression, fault = readExpression(filter); fault != nil {
			return nil, fault
		}
	}
	for _, policy := range body.child(nsNotification, "SubscriptionPolicy").elements() {
		switch s.Reliability = Reliability(policy.value()); {
		case policy.is(nsNotification, "UseRaw"):
			return nil, namingFault(UnsupportedPolicyRequest, "wsnt:UnsupportedPolicy", policy.name, "messages are always sent in a Notify")
		case !policy.is(nsHeir, "Delivery"):
			return nil, namingFault(UnrecognizedPolicyRequest, "wsnt:UnrecognizedPolicy", policy.name, "the only policy is {"+nsHeir+"}Delivery")
		case s.Reliability != Automatic && s.Reliability != Reliable && s.Reliability != Plain:
			return nil, namingFault(UnsupportedPolicyRequest, "wsnt:UnsupportedPolicy", policy.name, "it is auto, reliable or plain")
		}
	}
	return s, nil
}

func (r *SubscribeResponse) write(w *writer) {
	w.open("wsnt:SubscribeResponse")
	Reference{Address: r.Address}.write(w, "wsnt:SubscriptionReference")
	w.time("wsnt:CurrentTime", r.Now)
	writeTermination(w, r.Termination)
	w.leaf("heir:ClientID", r.ClientID)
	w.close()
}

func (r *RenewResponse) write(w *writer) {
	w.open("wsnt:RenewResponse")
	writeTermination(w, r.Termination)
	w.time("wsnt:CurrentTime", r.Now)
	w.close()
}

func (*UnsubscribeResponse) write(w *writer) { w.leaf("wsnt:UnsubscribeResponse", "") }

func writeTermination(w *writer, at time.Time) {
	if at.IsZero() {
		w.leaf("wsnt:TerminationTime", "", "xmlns:xsi", nsInstance, "xsi:nil", "true")
	} else {
		w.time("wsnt:TerminationTime", at)
	}
}

// A NotificationProblem names a fault of WS-BaseNotification.
type NotificationProblem string

// The faults of WS-BaseNotification that the broker sends.
const (
	SubscribeCreationFailed            NotificationProblem = "wsnt:SubscribeCreationFailedFault"
	InvalidFilter                      NotificationProblem = "wsnt:InvalidFilterFault"
	TopicExpressionDialectUnknown      NotificationProblem = "wsnt:TopicExpressionDialectUnknownFault"
	InvalidTopicExpression             NotificationProblem = "wsnt:InvalidTopicExpressionFault"
	TopicNotSupported                  NotificationProblem = "wsnt:TopicNotSupportedFault"
	MultipleTopicsSpecified            NotificationProblem = "wsnt:MultipleTopicsSpecifiedFault"
	UnrecognizedPolicyRequest          NotificationProblem = "wsnt:UnrecognizedPolicyRequestFault"
	UnsupportedPolicyRequest           NotificationProblem = "wsnt:UnsupportedPolicyRequestFault"
	UnacceptableInitialTerminationTime NotificationProblem = "wsnt:UnacceptableInitialTerminationTimeFault"
	UnacceptableTerminationTime        NotificationProblem = "wsnt:UnacceptableTerminationTimeFault"
	ResourceUnknown                    NotificationProblem = "r:ResourceUnknownFault"
)

// NotificationFault returns a fault of the sender's, which needs its Time set.
func NotificationFault(problem NotificationProblem, format string, args ...any) *Fault {
	return baseFault(problem, fmt.Sprintf(format, args...), func(w *writer, now time.Time) {
		if problem == UnacceptableInitialTerminationTime || problem == UnacceptableTerminationTime {
			w.time("wsnt:MinimumTime", now)
		}
	})
}

func namingFault(problem NotificationProblem, field string, name xml.Name, why string) *Fault {
	return baseFault(problem, describe(name)+": "+why, func(w *writer, _ time.Time) {
		text, declaration := qualified(name)
		w.leaf(field, text, declaration...)
	})
}

func baseFault(problem NotificationProblem, reason string, more func(*writer, time.Time)) *Fault {
	f := &Fault{Code: Sender, Reason: reason}
	f.detail = func(w *writer) {
		w.open(string(problem), "xmlns:bf", nsBaseFaults, "xmlns:r", nsResource)
		w.time("bf:Timestamp", f.Time)
		w.leaf("bf:Description", reason)
		more(w, f.Time)
		w.close()
	}
	return f
}
