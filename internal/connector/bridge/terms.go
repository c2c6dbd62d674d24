package bridge

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Kind is that of the endpoints that are bridges.
const Kind = "bridge"

// maxFormerBytes bounds the topics that a bridge remembers of its earlier definitions.
const maxFormerBytes = 32 << 10

// terms are a bridge's Endpoint.Terms. Their JSON form is stored.
type terms struct {
	Definition definition.Bridge `json:"definition"`
	// ClientID is its id on the other side.
	ClientID string `json:"client_id"`
	FromFile bool   `json:"from_file,omitempty"`
	// Former are the topics that have been taken out of the definition, the latest first. The queue may
	// still hold messages of theirs, and any of the addresses may still have their subscriptions.
	Former []definition.Topic `json:"former,omitempty"`
}

func termsOf(e *inprocess.Endpoint) (t terms, err error) {
	err = json.Unmarshal([]byte(e.Terms), &t)
	return t, err
}

func encode[T terms | definition.Bridge](value T) string {
	text, _ := json.Marshal(value) // they hold nothing that could fail
	return string(text)
}

// follow makes them the successors of older ones.
func (t *terms) follow(old *terms) {
	known, bytes := slices.Clone(t.Definition.Topics), 0
	for _, former := range slices.Concat(old.Definition.Topics, old.Former) {
		covers := func(other definition.Topic) bool {
			return other.Filter == former.Filter && other.LocalPrefix == former.LocalPrefix && other.RemotePrefix == former.RemotePrefix &&
				(other.Sends() || !former.Sends()) && (other.Receives() || !former.Receives())
		}
		if former.Succession() || slices.ContainsFunc(known, covers) {
			continue
		}
		const fieldBytes = 100
		if bytes += fieldBytes + len(former.Filter+former.LocalPrefix+former.RemotePrefix); bytes > maxFormerBytes {
			return
		}
		known, t.Former = append(known, former), append(t.Former, former)
	}
}

// attachment is the session that the terms ask for. One that is stopped subscribes to nothing.
func (t *terms) attachment(stopped bool) inprocess.Attachment {
	a := inprocess.Attachment{
		ClientID: inprocess.BridgePrefix + t.Definition.ID, Filters: []string{}, Closed: true,
		Endpoint: &inprocess.Endpoint{Kind: Kind, Terms: encode(*t), Stopped: stopped},
	}
	if !stopped {
		a.Options = subscriptions(t.Definition.Topics, outgoing)
		for filter := range a.Options {
			a.Filters = append(a.Filters, filter)
		}
		slices.Sort(a.Filters)
	}
	return a
}

// oneWayFilters are the local ones whose retained messages cannot replace newer ones of the other side's.
func (t *terms) oneWayFilters() []string {
	oneWay := slices.DeleteFunc(slices.Clone(t.Definition.Topics), func(t definition.Topic) bool { return t.Receives() })
	return slices.Sorted(maps.Keys(everySubscription(oneWay, outgoing)))
}

// remoteSubscriptions are those on the other side. At QoS 0 nothing waits there, so the retained
// messages are asked for at each connection, unless they could replace newer ones here.
func (t *terms) remoteSubscriptions() map[string]packet.Options {
	all := subscriptions(t.Definition.Topics, incoming)
	for _, each := range t.Definition.Topics {
		filter, _ := each.Under(each.RemotePrefix)
		if options, listed := all[filter]; listed && options.QoS == 0 && !each.Sends() {
			options.RetainHandling = packet.RetainAlways
			all[filter] = options
		}
	}
	return all
}

// A direction picks the topics that go one way, and says which prefix they lose and which they gain.
type direction func(*definition.Topic) (goes bool, from, to string)

func outgoing(t *definition.Topic) (bool, string, string) {
	return t.Sends(), t.LocalPrefix, t.RemotePrefix
}

func incoming(t *definition.Topic) (bool, string, string) {
	return t.Receives(), t.RemotePrefix, t.LocalPrefix
}

// subscriptions are those that bring the messages of a direction, on the broker that they come from.
// One that adds nothing to another is left out, since a broker may send a message once for each.
func subscriptions(topics []definition.Topic, way direction) map[string]packet.Options {
	all := everySubscription(topics, way)
	plain := func(filter string) bool {
		_, pattern := (&definition.Topic{Filter: filter}).Under("")
		return pattern == filter && !strings.HasPrefix(filter, succession.Prefix)
	}
	for narrow := range all {
		for wide, options := range all {
			if wide != narrow && options.QoS >= all[narrow].QoS && topic.Covers(wide, narrow) && plain(wide) && plain(narrow) {
				delete(all, narrow)
			}
		}
	}
	return all
}

func everySubscription(topics []definition.Topic, way direction) map[string]packet.Options {
	all := make(map[string]packet.Options)
	for _, t := range topics {
		if goes, from, _ := way(&t); goes {
			filter, _ := t.Under(from)
			all[filter] = packet.Options{
				QoS: max(all[filter].QoS, t.Ceiling()), RetainAsPublished: true, RetainHandling: packet.RetainIfNew,
				NoLocal: !strings.HasPrefix(filter, topic.SharePrefix), // [MQTT-3.8.3-4]
			}
		}
	}
	return all
}
