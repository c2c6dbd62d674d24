package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// The filter $heir/tags/KEYS is a request like those of succession, and a new
// one replaces the old in the same way.
const (
	tagKeysPrefix                 = succession.Prefix + "tags/"
	kindTagKeys   succession.Kind = math.MaxUint8
)

// newSubscription understands a filter, or says what is wrong with it.
func newSubscription(c *client, asked session.Subscription, maxLevels int) (s *subscription, err error) {
	s = &subscription{Subscription: asked, client: c}
	var via session.Via
	if asked.ID != 0 {
		via.SubscriptionIDs, s.via = []uint32{asked.ID}, &via
	}
	if keys, found := strings.CutPrefix(asked.Filter, tagKeysPrefix); found {
		s.request = &succession.Request{Kind: kindTagKeys}
		s.keys, err = tag.ParseKeys(keys)
		return s, err
	}
	if strings.HasPrefix(asked.Filter, succession.Prefix) {
		request, err := succession.Parse(asked.Filter)
		s.request = &request
		return s, err
	}
	group, rest, err := topic.SplitShared(asked.Filter)
	if err != nil {
		return nil, err
	}
	if s.keys, s.pattern, err = tag.SplitFilter(rest); err != nil {
		return nil, err
	}
	switch {
	case strings.HasPrefix(s.pattern, succession.Prefix):
		return nil, errors.New("a $heir/ filter can be neither shared nor tagged")
	case s.keys != nil && (strings.HasPrefix(s.pattern, topic.SharePrefix) || strings.HasPrefix(s.pattern, tag.Prefix)):
		return nil, errors.New("a shared filter with tags is $share/GROUP/$tag/KEYS/FILTER")
	case group != "":
		via.Share, s.via = asked.Filter, &via
	case s.keys == nil && asked.TagKeys != "":
		if s.keys, err = tag.ParseKeys(asked.TagKeys); err != nil {
			return nil, fmt.Errorf("heir-tags: %w", err)
		}
	}
	return s, topic.CheckFilter(s.pattern, maxLevels)
}

func (c *client) subscription(filter string) *subscription { return c.subscriptions.get(filter) }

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
	w.hintAtProperties(client.ClientID, packet.TypeSubscribe, request.UserProperties, "heir-tags")
	var requests []*subscription
	refused := 0
	// $heir/ filters take effect before the other filters of their packet.
	for _, heirPass := range []bool{true, false} {
		st := w.broker.stanceOf(client)
		for i, r := range request.Requests {
			if strings.HasPrefix(r.Filter, succession.Prefix) != heirPass {
				continue
			}
			if c.bridge {
				r.NoLocal, r.RetainAsPublished = true, true
			}
			asked.Filter, asked.Options = r.Filter, r.Options
			s, refusal := w.subscribe(client, asked, st)
			if refusal == nil {
				answer.Reasons[i] = packet.Reason(r.QoS)
				if heirPass {
					requests = append(requests, s)
				}
				continue
			}
			answer.Reasons[i] = refusal.Reason
			if refused++; refused <= maxLoggedFilters {
				w.note(slog.LevelWarn, "refusing subscription", c.describe(slog.String("filter", r.Filter), slog.String("cause", refusal.Cause))...)
			}
		}
	}
	w.confirm(c, answer, len(requests) > 0, requests)
	return nil
}

// A client's filters may take 1 KiB for each subscription that it is allowed,
// and at least minFilterKiB.
const minFilterKiB = 1024

func (b *Broker) maxFilterBytes() int {
	return max(b.settings.Limits.MaxSubscriptions, minFilterKiB) << 10
}

func (s *subscription) size() int { return len(s.Filter) + len(s.TagKeys) }

// maxLoggedFilters bounds the log lines that one SUBSCRIBE can cause.
const maxLoggedFilters = 16

// admitSubscription makes every check, and changes nothing. It also returns the
// subscription that the new one would replace.
func (w *Worker) admitSubscription(c *client, asked session.Subscription) (s, old *subscription, _ *packet.Error) {
	limits := &w.broker.settings.Limits
	s, err := newSubscription(c, asked, limits.MaxTopicLevels)
	if err != nil {
		return nil, nil, packet.Errorf(packet.TopicFilterInvalid, "%v", err)
	}
	if refusal := w.broker.settings.checkName("the filter", asked.Filter, packet.TopicFilterInvalid); refusal != nil {
		return nil, nil, refusal
	}
	if !w.maySubscribe(s) {
		return nil, nil, packet.Errorf(packet.NotAuthorized, "the ACL does not let the client read it")
	}
	old = c.subscription(asked.Filter)
	if s.request != nil && s.request.Kind != succession.KindCandidates {
		old = c.request(s.request.Kind) // a new offer or declaration replaces the old
	}
	if old == nil && c.subscriptions.len() >= limits.MaxSubscriptions {
		return nil, nil, packet.Errorf(packet.QuotaExceeded, "the limit of %d subscriptions is reached", limits.MaxSubscriptions)
	}
	if limit := w.broker.maxFilterBytes(); old == nil && c.subscriptions.bytes+s.size() > limit {
		return nil, nil, packet.Errorf(packet.QuotaExceeded, "the client's filters would be over their limit of %d bytes", limit)
	}
	return s, old, nil
}

func (w *Worker) subscribe(c *client, asked session.Subscription, st stance) (*subscription, *packet.Error) {
	s, old, refusal := w.admitSubscription(c, asked)
	if refusal != nil {
		return nil, refusal
	}
	replays := asked.RetainHandling == packet.RetainAlways || asked.RetainHandling == packet.RetainIfNew && old == nil
	w.list(s, st) // before the old one goes, so that its group lives on
	if old != nil {
		w.unsubscribe(old, replays)
	}
	c.subscriptions.add(s)
	w.touchFilter(c, asked.Filter)
	w.hintAtFilter(s)
	if replays && s.request == nil && !s.shared() && !st.standby { // [MQTT-3.3.1-9] [MQTT-3.3.1-10]
		w.startReplay(s)
	}
	return s, nil
}

func (w *Worker) maySubscribe(s *subscription) bool {
	if s.request == nil {
		return !w.broker.settings.RefuseUnreadable || s.client.rights.CheckFilter(s.pattern) != auth.Deny
	}
	name, _, _ := strings.Cut(s.Filter, "?")
	return s.client.rights.CheckFile(auth.Read, name) == auth.Allow
}

func (w *Worker) unsubscribe(s *subscription, endReplay bool) {
	c := s.client
	c.subscriptions.remove(s)
	w.broker.index.remove(s)
	delete(w.broker.estates.watchers.told, s)
	w.touchFilter(c, s.Filter)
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
	withdrawn := false
	for i, filter := range request.Filters {
		if s := c.client.subscription(filter); s != nil {
			w.unsubscribe(s, true)
			withdrawn = withdrawn || s.request != nil
		} else {
			answer.Reasons[i] = packet.NoSubscriptionExisted
		}
	}
	w.confirm(c, answer, withdrawn, nil)
	return nil
}

// confirm answers a SUBSCRIBE or UNSUBSCRIBE once its changes are stored, and
// then starts what follows from them.
func (w *Worker) confirm(c *Conn, answer packet.FilterAck, termsChanged bool, requests []*subscription) {
	client := c.client
	if termsChanged {
		w.enterRegistry(client)
	}
	if client.durable {
		c.hold(w)
	}
	if r := client.resident; r != nil {
		r.fences++
		r.live = nil
		c.fenceOutput(w, func(w *Worker) {
			if r.fences--; r.fences == 0 {
				w.releaseReplays(client)
			}
		})
	}
	c.reply(w, answer.Append(nil, c.version))
	for _, s := range requests {
		w.answer(s, true)
	}
	if termsChanged {
		w.updateTerms(client)
	}
	w.filtersChanged(client)
	w.wake(client)
}
