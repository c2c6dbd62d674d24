package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Explain routes a message without publishing it, and tells what would come of
// it for each subscription that matches its topic. As with a real one, the
// publisher's node chooses the sessions, and each one's node has the last word.
func (b *Broker) Explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	if question.QoS != nil && *question.QoS > 2 {
		return api.Explanation{}, invalid("QoS %d is not 0, 1 or 2", *question.QoS)
	}
	return reread(ctx, b, func() (api.Explanation, error) { return b.explain(ctx, question) })
}

func (b *Broker) explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	var publishersNode *peerConn
	b.sharing(func(*Worker) {
		if c, found := b.clients.Get(question.From); found && c.online() {
			publishersNode, _ = b.home(c) // If that is down, any will do.
		}
	})
	routed, err := b.calls.route.call(ctx, publishersNode, question)
	if err != nil {
		return api.Explanation{}, err
	}
	answer := api.Explanation{Refused: routed.Refused, Omitted: routed.Omitted, Subscribers: make([]api.Decision, len(routed.Rulings))}
	var abroad poll[api.Decision]
	for i, r := range routed.Rulings {
		if answer.Subscribers[i] = r.Decision; r.Referred != (session.ID{}) {
			abroad = append(abroad, polled[api.Decision]{subject{r.Referred, r.Filter}, func(d api.Decision) {
				if d.Code != "" {
					d.Client, d.Filter = r.Client, r.Filter
					answer.Subscribers[i] = d
				}
			}})
		}
	}
	err = conduct(ctx, b.calls.judge, question, abroad)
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

// A ruling is a decision, which is only a guess if it is Referred to the home of that lineage.
type ruling struct {
	api.Decision
	Referred session.ID `json:"referred,omitzero"`
}

func (b *Broker) routeHere(ctx context.Context, question api.Question) (routed routing, err error) {
	err = b.enquire(ctx, question, func(q *inquiry) (err error) {
		routed, err = q.run(question.User)
		return err
	})
	return routed, err
}

// judgeHere decides for subscriptions that another node has routed a message to.
// The decision is zero for one that has gone meanwhile.
func (b *Broker) judgeHere(ctx context.Context, asked survey[api.Question]) (decisions []*api.Decision, err error) {
	err = b.enquire(ctx, asked.Question, func(q *inquiry) error {
		q.lookUp(q.message.Publisher, q.message.Topic)
		decisions = make([]*api.Decision, len(asked.Subjects))
		for i, subject := range asked.Subjects {
			if c := b.subjectHere(subject); c != nil {
				decisions[i] = new(q.judgeReferred(c.subscription(subject.Filter)))
			}
		}
		q.route.byID = nil
		return nil
	})
	return decisions, err
}

func (q *inquiry) judgeReferred(s *subscription) api.Decision {
	if s == nil {
		return api.Decision{}
	}
	t := s.target(q.message.Topic)
	if !s.shared() { // it is folded together with the session's other filters
		if i := q.route.find(s.client.ClientID); i >= 0 && q.route.targets[i].client == s.client {
			t = q.route.targets[i]
		}
	}
	return q.judgeTarget(t)
}

// enquire makes passes until none has to wait for the ACL hook.
func (b *Broker) enquire(ctx context.Context, question api.Question, pass func(*inquiry) error) (err error) {
	m := &message.Message{Topic: question.Topic, Publisher: question.From, QoS: 1}
	if question.QoS != nil {
		m.QoS = *question.QoS
	}
	// An ACL hook may have to be asked about the publisher, then the
	// subscribers, and then their successors.
	const rounds = 4
	for round := 1; ; round++ {
		inquiry := inquiry{message: m}
		b.sharing(func(w *Worker) {
			inquiry.Worker = w
			err = pass(&inquiry)
		})
		if err != nil || len(inquiry.asked) == 0 || round == rounds {
			return err
		}
		for _, answered := range inquiry.asked {
			select {
			case <-answered:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// An inquiry is one pass of Explain.
type inquiry struct {
	*Worker
	message *message.Message
	// asked holds a channel for each question put to the ACL hook.
	asked []chan struct{}
	// referred is the ghost that has just been judged, if its home should be asked.
	referred session.ID
}

func (q *inquiry) check(rights *auth.Rights, action auth.Action, verdict auth.Verdict) auth.Verdict {
	if verdict == auth.Pending {
		answered := make(chan struct{})
		rights.Await(action, q.message.Topic, func() { close(answered) })
		q.asked = append(q.asked, answered)
	}
	return verdict
}

func (q *inquiry) mayRead(c *client) bool {
	return q.check(c.rights, auth.Read, c.rights.Check(auth.Read, q.message.Topic)) != auth.Deny
}

func (q *inquiry) run(user *string) (answer routing, _ error) {
	b, m := q.broker, q.message
	if err := topic.CheckName(m.Topic, b.settings.Limits.MaxTopicLevels); err != nil {
		return answer, invalid("%v", err)
	}
	rights := b.settings.Policy.Rights(m.Publisher, "")
	if c, found := b.clients.Get(m.Publisher); user != nil {
		rights = b.settings.Policy.Rights(m.Publisher, *user)
	} else if found {
		rights = c.rights
	}

	q.lookUp(m.Publisher, m.Topic)
	refused := refusalFor(q.check(rights, auth.Write, mayPublish(rights, m.Topic)))
	if b.settings.refusesTopic(m.Topic, nil) {
		refused = refusedControl
	}
	if refused == accepted {
		refused = q.checkRoom(m)
	}
	if refused != accepted {
		answer.Refused = refused.Error()
	}
	rulings := q.decideAll()
	slices.SortFunc(rulings, func(a, b ruling) int { return compareDecisions(a.Decision, b.Decision) })
	answer.Omitted = max(len(rulings)-api.MaxDecisions, 0)
	answer.Rulings = rulings[:len(rulings)-answer.Omitted]
	return answer, nil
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

// decideAll goes through every subscription of the filters that the route has matched.
func (q *inquiry) decideAll() (rulings []ruling) {
	r := &q.route
	decide := func(list members, judge func(*subscription) api.Decision) {
		for _, s := range list {
			q.referred = session.ID{}
			d := judge(s)
			d.Client, d.Filter = s.client.ClientID, s.Filter
			rulings = append(rulings, ruling{Decision: d, Referred: q.referred})
		}
	}
	for _, f := range r.filters {
		decide(f.plain, q.judgePlain)
		if f.rare == nil {
			continue
		}
		decide(f.rare.tagged, q.judgePlain)
		decide(f.rare.standby, func(*subscription) api.Decision {
			return withheld("standby", "the client is a standby: it gets only what it inherits")
		})
		for _, g := range f.rare.groups {
			var chosen *subscription
			if i := slices.IndexFunc(r.pools, func(p pool) bool { return p.group == g }); i >= 0 {
				chosen = r.pools[i].peek(q.message)
			}
			judge := func(s *subscription) api.Decision { return q.judgeMember(s, chosen) }
			decide(g.online, judge)
			decide(g.offline, judge)
		}
	}
	r.byID = nil
	return rulings
}

func withheld(code, reason string) api.Decision { return api.Decision{Code: code, Reason: reason} }

func delivered(code, reason string) api.Decision {
	return api.Decision{Delivered: true, Code: code, Reason: reason}
}

var deniedByACL = withheld("denied", "the ACL does not let the client read the topic")

// mismatch says why tags keep the message from a subscription, if they do.
func (q *inquiry) mismatch(s *subscription) string {
	if s.posted == nil {
		return ""
	}
	return tag.Mismatch(q.broker.stanceOf(s.client).keysOf(s), s.client.tags.set(), q.route.tags.set())
}

func (q *inquiry) judgePlain(s *subscription) api.Decision {
	if s.refuses(q.message.Publisher) {
		return withheld("no_local", "the subscription has No Local, and the client is the publisher")
	}
	if why := q.mismatch(s); why != "" {
		return withheld("tags", why)
	}
	t := q.route.targets[q.route.find(s.client.ClientID)]
	if t.client != s.client {
		return withheld("replaced", "this is an old session of the client, whose new one gets the message")
	}
	return q.judgeTarget(t)
}

func (q *inquiry) judgeMember(s, chosen *subscription) api.Decision {
	switch why := q.mismatch(s); {
	case why != "":
		return withheld("tags", why)
	case s == chosen:
		return q.judgeTarget(s.target(q.message.Topic))
	case !q.mayRead(s.client):
		return deniedByACL
	case !s.client.online():
		return withheld("offline", "the client is offline, so another member of its group gets the message")
	}
	return withheld("other_member", "another member of its group gets the next message")
}

// judgeTarget asks what deliver and the pump ask, in their order.
func (q *inquiry) judgeTarget(t target) api.Decision {
	c, m := t.client, q.message
	entry := session.Entry{Message: m, Via: t.via, QoS: min(m.QoS, t.qos)}
	if c.ghost != nil && !c.stranded() {
		q.referred = c.SessionID.Base()
		return delivered("sent", fmt.Sprintf("it goes to the client's node %q", hostOf(c.ghost.link.member)))
	}
	if !q.mayRead(c) {
		return deniedByACL
	}
	if c.ghost != nil {
		return judgeStranded(c.ghost.link, entry.QoS)
	}
	full := entry.QoS > 0 && !c.hasRoomFor(q.Worker, m)
	defer c.guard().Unlock()
	if entry.QoS == 0 {
		switch reason, dropped := q.dropsTransient(c, m); {
		case dropped && reason == session.DropOffline:
			return withheld("offline", "the client is offline, and QoS 0 is not queued")
		case dropped:
			return withheld("slow", "the client is not reading, and its limit of unsent QoS 0 is reached")
		}
	}
	p := q.publishOf(&entry)
	switch {
	case c.heir != nil:
		return q.judgeInheritance(c, &entry)
	case c.conn != nil && !c.conn.accepts(p):
		return withheld("too_large", "the message is over the client's Maximum Packet Size")
	case full:
		return delivered("queue_full", "the client's queue is full, so its oldest message is dropped to make room")
	case c.conn != nil:
		return delivered("sent", fmt.Sprintf("the client is online and gets it at QoS %d", entry.QoS))
	case c.party != nil && c.party.NeedsHeir():
		return delivered("queued", "the client has failed and no successor qualifies, so the message waits in its queue")
	}
	return delivered("queued", "the client is offline, so the message waits in its queue")
}

func judgeStranded(l *peerLink, qos byte) api.Decision {
	if qos == 0 {
		return withheld("offline", fmt.Sprintf("the client's node %q is %s, and QoS 0 is not queued", l.member.Name, l.absence()))
	}
	return delivered("queued", fmt.Sprintf("the client's node %q is %s, so the message waits for it", l.member.Name, l.absence()))
}

func (q *inquiry) judgeInheritance(ward *client, entry *session.Entry) (d api.Decision) {
	heir := ward.heir
	switch _, obstacle := heir.sees(entry); {
	case obstacle != "":
		d = withheld("set_aside", fmt.Sprintf("it is set aside, because successor %q %s", heir.ClientID, obstacle))
	case !q.mayRead(heir):
		d = withheld("set_aside", fmt.Sprintf("it is set aside, because the ACL does not let successor %q read the topic", heir.ClientID))
	default:
		d = delivered("inherited", fmt.Sprintf("successor %q stands in for the client", heir.ClientID))
	}
	d.Successor = heir.ClientID
	return d
}
