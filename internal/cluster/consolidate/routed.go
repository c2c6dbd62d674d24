package consolidate

import (
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// routedSessions has the subscriptions for which a shard's routes have stood.
type routedSessions struct{ tree topic.Tree[*[]routed] }

type routed struct {
	record *session.Record
	session.Subscription
}

func (r *routedSessions) add(p *place) {
	if p.Session.Routed == nil {
		return
	}
	for _, s := range p.Subscriptions {
		if special := func(prefix string) bool { return strings.HasPrefix(s.Filter, prefix) }; s.TagKeys != "" ||
			slices.ContainsFunc([]string{topic.SharePrefix, tag.Prefix, succession.Prefix}, special) {
			continue
		}
		list := r.tree.Get(s.Filter)
		if list == nil {
			list = new([]routed)
			r.tree.Set(s.Filter, list)
		}
		*list = append(*list, routed{&p.Session.Record, s})
	}
}

// fanOut addresses a message as the shard that it was sent to would have.
func (r *routedSessions) fanOut(shard uint32, asked *wire.FanOut, m *message.Message) (addresses []wire.Address) {
	if asked.Reach != wire.Routed && asked.Reach != wire.Unknown {
		return nil
	}
	places := make(map[*session.Record]int)
	for _, list := range r.tree.Match(nil, m.Topic) {
		for _, s := range *list {
			if !s.record.Routed.Covers(shard, asked.Version) || slices.Contains(asked.Excluded, s.record.SessionID.Base()) ||
				s.NoLocal && s.record.ClientID == m.Publisher {
				continue
			}
			if _, found := places[s.record]; !found {
				places[s.record], addresses = len(addresses), append(addresses, wire.Address{Session: s.record.RoutedID()})
			}
			e := &addresses[places[s.record]].Entry
			if e.QoS, e.Retain = max(e.QoS, min(m.QoS, s.QoS)), e.Retain || m.Retain && s.RetainAsPublished; s.ID != 0 {
				e.Via = &session.Via{SubscriptionIDs: append(e.Via.IDs(), s.ID)}
			}
		}
	}
	return addresses
}
