package dataimport

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A client is one of the file's, with what is to become of it.
type client struct {
	saved *mosquittodb.Client
	// leftOut is set if it gets no session.
	leftOut       Reason
	record        session.Record
	subscriptions routing.Set[*client]
	// routed has what other clients' incoming messages add to its queue.
	routed []routed
}

var reservedIDs = []string{session.DeadLetterPrefix, inprocess.StreamPrefix, inprocess.BridgePrefix}

func (c *conversion) judge(saved *mosquittodb.Client) *client {
	each := &client{saved: saved, record: session.Record{ClientID: saved.ID, User: saved.User, ExpirySeconds: saved.ExpirySeconds}}
	bridge := isBridge(saved)
	switch {
	case slices.ContainsFunc(reservedIDs, func(prefix string) bool { return strings.HasPrefix(saved.ID, prefix) }):
		each.leftOut = reservedID
	case packet.HasControl(saved.ID):
		each.leftOut = controlCharacters
	case bridge:
		// Its user is a name at the other broker, which gives it no rights here.
		each.record.User, each.record.ExpirySeconds = "", session.NeverExpires
		c.Bridges = append(c.Bridges, saved.ID)
	case saved.ExpirySeconds == 0:
		each.leftOut = ended
	case saved.Expires.IsZero(): // It was connected, so its interval begins when the broker starts.
	case !saved.Expires.After(c.now):
		each.leftOut = expired
	default:
		setExpiry(&each.record, saved.Expires, c.now)
	}
	if each.leftOut != "" {
		c.leaveOut(KindSession, each.leftOut, saved.ID, 1)
		c.leaveOut(KindSubscription, sessionLeftOut, "", len(saved.Subscriptions))
		return each
	}
	// Rights come from the user and the listener. With a guess at the user, the ACL might drop what
	// Mosquitto would have delivered. And Mosquitto applies none to its bridges.
	if each.record.Listener = auth.KeyOfPort(saved.Port); bridge || mayBeBridge(saved) || saved.UserUnknown {
		each.record.Listener = auth.UnknownListener
	}
	if saved.UserUnknown && !bridge {
		c.UnknownUsers++
	}
	for _, subscription := range slices.Backward(saved.Subscriptions) { // Of two with one filter, the later holds.
		c.subscribe(each, subscription)
	}
	saved.Subscriptions = nil
	return each
}

// isBridge goes by signs, since the file does not say. A bridge comes through no listener, and its filters have
// No Local and Retain As Published. Its session lasts, although older releases give it no expiry interval.
func isBridge(saved *mosquittodb.Client) bool {
	if saved.Port != 0 || saved.ExpirySeconds != 0 && saved.ExpirySeconds != session.NeverExpires {
		return false
	}
	return strings.HasPrefix(saved.ID, "local.") || saved.ExpirySeconds == 0 && !slices.ContainsFunc(saved.Subscriptions, isOrdinary)
}

// mayBeBridge is for a newer release's bridge with a local_clientid, which looks just like an absent
// bridge of another broker.
func mayBeBridge(saved *mosquittodb.Client) bool {
	return saved.Port == 0 && len(saved.Subscriptions) > 0 && !slices.ContainsFunc(saved.Subscriptions, isOrdinary)
}

func isOrdinary(s mosquittodb.Subscription) bool { return !s.NoLocal || !s.RetainAsPublished }

// setExpiry has an absent client's session end at a time in the future. That may be sooner than its
// interval says, by Mosquitto's persistent_client_expiration.
func setExpiry(record *session.Record, expires, now time.Time) {
	since := expires.Unix() - int64(record.ExpirySeconds)
	if record.ExpirySeconds == session.NeverExpires || since <= 0 || since > now.Unix() {
		since = now.Unix()
	}
	record.OfflineSince = message.Time(time.Unix(since, 0).UnixNano())
	record.ExpirySeconds = uint32(min(expires.Unix()-since, session.NeverExpires))
}

func (c *conversion) subscribe(to *client, saved mosquittodb.Subscription) {
	parsed, err := routing.Parse(to, session.Subscription{
		Filter: saved.Filter, ID: saved.ID,
		Options: packet.Options{QoS: saved.QoS, NoLocal: saved.NoLocal, RetainAsPublished: saved.RetainAsPublished},
	}, math.MaxInt)
	_, unshared, _ := topic.SplitShared(saved.Filter)
	switch {
	case strings.HasPrefix(unshared, succession.Prefix) || strings.HasPrefix(unshared, tag.Prefix):
		c.leaveOut(KindSubscription, otherMeaning, saved.Filter, 1)
	case err != nil:
		c.leaveOut(KindSubscription, invalidFilter, saved.Filter, 1)
	case packet.HasControl(saved.Filter):
		c.leaveOut(KindSubscription, controlCharacters, saved.Filter, 1)
	case to.subscriptions.Get(saved.Filter) == nil:
		to.subscriptions.Add(parsed)
	}
}
