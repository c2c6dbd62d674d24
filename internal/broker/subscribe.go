package broker

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/hint"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func (c *Conn) onSubscribe(w *Worker, frame packet.Frame) error {
	request, err := packet.DecodeSubscribe(frame, c.version)
	if err != nil {
		return err
	}
	for _, r := range request.Requests {
		if r.NoLocal && strings.HasPrefix(r.Filter, topic.SharePrefix) { // [MQTT-3.8.3-4]
			return packet.Errorf(packet.ProtocolError, "SUBSCRIBE sets No Local on a shared subscription")
		}
	}

	client := c.client
	answer := packet.FilterAck{Type: packet.TypeSuback, PacketID: request.PacketID, Reasons: make([]packet.Reason, len(request.Requests))}
	if err := c.checkAnswerSize(answer.Type, answer.Append(nil, c.version)); err != nil {
		return err
	}
	asked := session.Subscription{ID: request.SubscriptionID}
	for _, property := range request.UserProperties {
		if property.Name == "heir-tags" {
			asked.TagKeys = cmp.Or(property.Value, ",") // empty keys are refused, not ignored
		}
	}
	w.broker.hints.Properties(w, client.ClientID, packet.TypeSubscribe, request.UserProperties, "heir-tags")
	var requests []*Subscription
	refused := 0
	// $heir/ filters take effect before the other filters of their packet.
	for _, heirPass := range []bool{true, false} {
		st := client.Stance(w)
		for i, r := range request.Requests {
			if strings.HasPrefix(r.Filter, succession.Prefix) != heirPass {
				continue
			}
			if c.bridge {
				r.NoLocal, r.RetainAsPublished = true, true
			}
			asked.Filter, asked.Options = r.Filter, r.Options
			s, refusal := client.subscribe(w, asked, st)
			if refusal == nil {
				answer.Reasons[i] = packet.Reason(r.QoS)
				if heirPass {
					requests = append(requests, s)
				}
				continue
			}
			answer.Reasons[i] = refusal.Reason
			if refused++; refused <= maxLoggedFilters && refusal != errNoMemoryForFilter { // which the budget logs
				w.Log(slog.LevelWarn, "refusing subscription", c.describe(slog.String("filter", r.Filter), slog.String("cause", refusal.Cause))...)
			}
		}
	}
	if slices.ContainsFunc(requests, func(s *Subscription) bool { return s.Request.Declaration != nil }) {
		client.BorrowedUntil = 0
	}
	c.confirm(w, answer, client.borrowDeclaration(w) || len(requests) > 0, requests)
	return nil
}

// maxLoggedFilters bounds the log lines that one SUBSCRIBE can cause.
const maxLoggedFilters = 16

// admitSubscription makes every check, and changes nothing. It also returns the
// subscription that the new one would replace.
func (s *Subscriber) admitSubscription(w *Worker, asked session.Subscription) (held, old *Subscription, _ *packet.Error) {
	limits := &w.broker.settings.Limits
	held, err := routing.Parse(s, asked, limits.MaxTopicLevels)
	if err != nil {
		return nil, nil, packet.Errorf(packet.TopicFilterInvalid, "%v", err)
	}
	if refusal := w.broker.settings.CheckName("the filter", asked.Filter, packet.TopicFilterInvalid); refusal != nil {
		return nil, nil, refusal
	}
	if !w.maySubscribe(held) {
		return nil, nil, packet.Errorf(packet.NotAuthorized, "the ACL does not let the client read it")
	}
	old = s.Listed(asked.Filter)
	if held.Request != nil && held.Request.Kind != succession.KindCandidates {
		old = s.request(held.Request.Kind) // a new offer or declaration replaces the old
	}
	if old == nil && s.subscriptions.Len() >= limits.MaxSubscriptions {
		return nil, nil, packet.Errorf(packet.QuotaExceeded, "the limit of %d subscriptions is reached", limits.MaxSubscriptions)
	}
	if limit := w.broker.settings.MaxFilterBytes(); old == nil && s.subscriptions.Bytes()+held.Size() > limit {
		return nil, nil, packet.Errorf(packet.QuotaExceeded, "the client's filters would be over their limit of %d bytes", limit)
	}
	if (old == nil || held.Memory() > old.Memory()) && !s.hasMemoryFor(w, held) {
		return nil, nil, errNoMemoryForFilter
	}
	return held, old, nil
}

func (c *Session) subscribe(w *Worker, asked session.Subscription, st routing.Stance) (*Subscription, *packet.Error) {
	s, old, refusal := c.admitSubscription(w, asked)
	if refusal != nil {
		return nil, refusal
	}
	replays := asked.RetainHandling == packet.RetainAlways || asked.RetainHandling == packet.RetainIfNew && old == nil
	s.Client.list(w, s, st) // before the old one goes, so that its group lives on
	if old != nil {
		s.Since = old.Since
		w.unsubscribe(old, replays)
	} else if c.placement != nil {
		c.placement.Subscribed(w, s)
	}
	c.subscriptions.Add(s)
	c.touchFilter(w, asked.Filter)
	b := w.broker
	w.keepSessions(b.filterBytes(s.Memory()))
	b.hints.Filter(w, hint.Grant{
		ClientID: c.ClientID, User: c.User, Filter: s.Filter, Pattern: s.Pattern, Request: s.Request, Rights: c.rights,
	}, func(pattern string) bool { return b.sys.Covers(pattern, b.settings.SysInterval > 0) })
	if replays && s.Request == nil && !s.Shared() && !st.Standby { // [MQTT-3.3.1-9] [MQTT-3.3.1-10]
		w.startReplay(s)
	}
	return s, nil
}

func (w *Worker) maySubscribe(s *Subscription) bool {
	if s.Request == nil {
		return !s.Client.rights.RefusesUnreadable() || s.Client.rights.CheckFilter(s.Pattern) != auth.Deny
	}
	name, _, _ := strings.Cut(s.Filter, "?")
	return s.Client.rights.CheckFile(auth.Read, name) == auth.Allow
}

func (w *Worker) unsubscribe(s *Subscription, endReplay bool) {
	s.Client.subscriptions.Remove(s)
	w.broker.index.Remove(s)
	c := s.Client.local
	if c == nil {
		return
	}
	w.keepSessions(-w.broker.filterBytes(s.Memory()))
	if delete(w.broker.successions.watchers.told, s); c.placement != nil {
		c.placement.Relisted(w, s, false)
	}
	c.touchFilter(w, s.Filter)
	if c.replay = nil; endReplay {
		c.Replays = slices.DeleteFunc(c.Replays, func(r session.Replay) bool { return r.Filter == s.Filter })
	}
}

func (c *Conn) onUnsubscribe(w *Worker, frame packet.Frame) error {
	request, err := packet.DecodeUnsubscribe(frame, c.version)
	if err != nil {
		return err
	}
	answer := packet.FilterAck{Type: packet.TypeUnsuback, PacketID: request.PacketID, Reasons: make([]packet.Reason, len(request.Filters))}
	if err := c.checkAnswerSize(answer.Type, answer.Append(nil, c.version)); err != nil {
		return err
	}
	if c.client.placement != nil && !c.client.placement.MayUnsubscribe(w) {
		return c.pause()
	}
	withdrawn := false
	for i, filter := range request.Filters {
		if s := c.client.Listed(filter); s != nil {
			w.unsubscribe(s, true)
			withdrawn = withdrawn || s.Request != nil
		} else {
			answer.Reasons[i] = packet.NoSubscriptionExisted
		}
	}
	c.withdrew = c.withdrew || withdrawn
	c.confirm(w, answer, withdrawn, nil)
	return nil
}

// confirm answers a SUBSCRIBE or UNSUBSCRIBE once its changes are stored, and
// then starts what follows from them.
func (c *Conn) confirm(w *Worker, answer packet.FilterAck, termsChanged bool, requests []*Subscription) {
	client := c.client
	if termsChanged {
		client.enterRegistry(w)
	}
	if client.durable {
		c.hold(w)
	}
	if r := client.placement; r != nil {
		r.barriers++
		r.live = nil
		c.holdForCluster(w, func(w *Worker) {
			if r.barriers--; r.barriers == 0 {
				client.startWaitingReplays(w)
			}
		})
	}
	c.reply(w, answer.Append(nil, c.version))
	for _, s := range requests {
		w.answer(s, true)
	}
	if termsChanged {
		client.updateTerms(w)
	}
	w.reviewReturn(client.ClientID)
	client.filtersChanged(w)
	client.Wake(w)
}
