package operations

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
	"github.com/heirmq/heirmq/internal/operate/explain"
)

// Explain routes a message without publishing it, and tells what would come of
// it for each subscription that matches its topic. As with a real one, the
// publisher's node chooses the sessions, and each one's node has the last word.
func (o *Operations) Explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	if question.QoS != nil && *question.QoS > 2 {
		return api.Explanation{}, invalid("QoS %d is not 0, 1 or 2", *question.QoS)
	}
	return rpc.Reread(ctx, o.service, func() (api.Explanation, error) { return o.explain(ctx, question) })
}

func (o *Operations) explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	var publishersNode *peering.Conn
	o.broker.View(func(*broker.Worker) {
		if c := o.broker.Find(question.From); c != nil && c.Online() {
			publishersNode, _ = o.peering.HomeOf(c) // If that is down, any will do.
		}
	})
	routed, err := o.calls.route.Call(ctx, publishersNode, question)
	if err != nil {
		return api.Explanation{}, err
	}
	answer := api.Explanation{Refused: routed.Refused, Omitted: routed.Omitted, Subscribers: make([]api.Decision, len(routed.Rulings))}
	var remote rpc.Poll[api.Decision]
	for i, r := range routed.Rulings {
		if answer.Subscribers[i] = r.Decision; r.Referred != (session.ID{}) {
			remote.AddSubject(rpc.Subject{Session: r.Referred, Filter: r.Filter}, func(d api.Decision) {
				if d.Code != "" {
					d.Client, d.Filter = r.Client, r.Filter
					answer.Subscribers[i] = d
				}
			})
		}
	}
	err = rpc.Conduct(ctx, o.calls.judge, question, remote)
	for i := range answer.Subscribers {
		if d := &answer.Subscribers[i]; answer.Refused != "" && d.Delivered {
			d.Delivered, d.Code, d.Reason, d.Successor = false, "refused", "the message is refused: "+answer.Refused, ""
		}
	}
	slices.SortFunc(answer.Subscribers, compareDecisions)
	return answer, err
}

// A routing is an explanation as far as the publisher's node can give it.
type routing struct {
	Refused string   `json:"refused,omitempty"`
	Rulings []ruling `json:"rulings"`
	Omitted int      `json:"omitted,omitempty"`
}

// A ruling is a decision, which is only a guess if it is Referred to the home of that session.
type ruling struct {
	api.Decision
	Referred session.ID `json:"referred,omitzero"`
}

func messageOf(question api.Question) *message.Message {
	m := &message.Message{Topic: question.Topic, Publisher: question.From, QoS: 1}
	if question.QoS != nil {
		m.QoS = *question.QoS
	}
	return m
}

func (o *Operations) routeHere(ctx context.Context, question api.Question) (routed routing, err error) {
	o.broker.View(func(w *broker.Worker) { err = topic.CheckName(question.Topic, w.Settings().Limits.MaxTopicLevels) })
	if err != nil {
		return routed, invalid("%v", err)
	}
	refused, all, err := explain.Route(ctx, o.broker, messageOf(question), question.User)
	if err != nil {
		return routed, err
	}
	if refused != refuse.None {
		routed.Refused = refused.Error()
	}
	rulings := make([]ruling, len(all))
	for i, r := range all {
		rulings[i] = ruling{Decision: api.Decision(r.Decision), Referred: r.Referred}
	}
	slices.SortFunc(rulings, func(a, b ruling) int { return compareDecisions(a.Decision, b.Decision) })
	routed.Omitted = max(len(rulings)-api.MaxDecisions, 0)
	routed.Rulings = rulings[:len(rulings)-routed.Omitted]
	return routed, nil
}

// judgeHere decides for subscriptions that another node has routed a message to.
// The decision is zero for one that has gone meanwhile.
func (o *Operations) judgeHere(ctx context.Context, asked rpc.Survey[api.Question]) ([]*api.Decision, error) {
	judged, err := explain.Referred(ctx, o.broker, messageOf(asked.Question), len(asked.Subjects), func(i int) (*broker.Session, string) {
		return o.service.SubjectHere(asked.Subjects[i]), asked.Subjects[i].Filter
	})
	decisions := make([]*api.Decision, len(judged))
	for i, d := range judged {
		decisions[i] = (*api.Decision)(d)
	}
	return decisions, err
}

func compareDecisions(a, b api.Decision) int {
	switch {
	case a.Delivered && !b.Delivered:
		return -1
	case b.Delivered && !a.Delivered:
		return 1
	}
	return cmp.Or(strings.Compare(a.Client, b.Client), strings.Compare(a.Filter, b.Filter))
}
