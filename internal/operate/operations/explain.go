package operations

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
	"github.com/heirmq/heirmq/internal/operate/explain"
)

// Explain routes a message without publishing it, and tells what would come of
// it for each subscription that matches its topic. As with a real one, the
// publisher's node chooses among the named sessions, and each one's node has the last word.
func (o *Operations) Explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	if question.QoS != nil && *question.QoS > 2 {
		return api.Explanation{}, invalid("QoS %d is not 0, 1 or 2", *question.QoS)
	}
	if question.To != "" {
		if err := checkClientID(question.To); err != nil {
			return api.Explanation{}, err
		}
		return rpc.Reread(ctx, o.service, func() (api.Explanation, error) { return o.explainTo(ctx, question) })
	}
	return rpc.Reread(ctx, o.service, func() (api.Explanation, error) { return o.explain(ctx, question) })
}

// explainTo gives one decision for a client, however many of its filters match. One that delivers comes first.
func (o *Operations) explainTo(ctx context.Context, question api.Question) (api.Explanation, error) {
	answer, err := o.explain(ctx, question)
	if err != nil {
		return answer, err
	}
	var decision api.Decision
	if len(answer.Subscribers) == 0 {
		decision, err = o.explainUnmatched(ctx, question.To)
	} else {
		// That an old session gives way says nothing of what the new one gets.
		decision = answer.Subscribers[max(slices.IndexFunc(answer.Subscribers, func(d api.Decision) bool { return d.Code != "replaced" }), 0)]
	}
	return api.Explanation{Refused: answer.Refused, Subscribers: []api.Decision{decision}}, err
}

func (o *Operations) explainUnmatched(ctx context.Context, id string) (api.Decision, error) {
	if _, err := o.readClient(ctx, id); errors.Is(err, api.ErrNotFound) {
		return api.Decision{Client: id, Code: "no_session", Reason: "the client has no session"}, nil
	} else if err != nil {
		return api.Decision{}, err
	}
	return api.Decision{Client: id, Code: "no_filter", Reason: "no filter of the client matches the topic"}, nil
}

func (o *Operations) explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	var publisher rpc.Home
	if question.From != "" {
		publisher, _ = o.service.HomeOf(ctx, question.From) // If it has none, or that is down, any node will do.
	}
	// First, since a session that is named meanwhile is then known to the publisher's node.
	plain, err := o.rulePlain(ctx, question)
	if err != nil {
		return api.Explanation{}, err
	}
	routed, err := o.calls.route.Call(ctx, publisher.Conn, question)
	if err != nil {
		return api.Explanation{}, err
	}
	routed.add(plain)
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

// rulePlain has each node rule on its own plain sessions.
func (o *Operations) rulePlain(ctx context.Context, question api.Question) (all verdicts, err error) {
	if o.peering == nil {
		return all, nil
	}
	if all, err = o.fanOutHere(ctx, question); err != nil {
		return all, err
	}
	others, err := o.calls.fanOut.CallOthers(ctx, question)
	for _, other := range others {
		all.add(other.Reply)
	}
	return all, err
}

// add leaves out the rulings on subscriptions that it has already.
func (r *verdicts) add(more verdicts) {
	known := make(map[[2]string]bool, len(r.Rulings))
	for _, each := range r.Rulings {
		known[[2]string{each.Client, each.Filter}] = true
	}
	r.Rulings = append(r.Rulings, slices.DeleteFunc(more.Rulings, func(each ruling) bool { return known[[2]string{each.Client, each.Filter}] })...)
	r.Omitted += more.Omitted
	r.trim()
}

// verdicts are an explanation as far as one node can give it.
type verdicts struct {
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

// routeHere rules on the sessions that a publisher's node chooses itself.
func (o *Operations) routeHere(ctx context.Context, question api.Question) (verdicts, error) {
	return o.ruleHere(ctx, question, false)
}

func (o *Operations) fanOutHere(ctx context.Context, question api.Question) (verdicts, error) {
	return o.ruleHere(ctx, question, true)
}

func (o *Operations) ruleHere(ctx context.Context, question api.Question, plain bool) (routed verdicts, err error) {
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
	for _, r := range all {
		if r.Plain == plain && (question.To == "" || r.Client == question.To) {
			routed.Rulings = append(routed.Rulings, ruling{Decision: api.Decision(r.Decision), Referred: r.Referred})
		}
	}
	routed.trim()
	return routed, nil
}

// trim keeps the first rulings.
func (r *verdicts) trim() {
	slices.SortFunc(r.Rulings, func(a, b ruling) int { return compareDecisions(a.Decision, b.Decision) })
	kept := min(len(r.Rulings), api.MaxDecisions)
	r.Rulings, r.Omitted = r.Rulings[:kept], r.Omitted+len(r.Rulings)-kept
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
