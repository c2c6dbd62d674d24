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
	bridge, possibleBridge := isBridge(saved), mayBeBridge(saved)
	switch {
	case slices.ContainsFunc(reservedIDs, func(prefix string) bool { return strings.HasPrefix(saved.ID, prefix) }):
		each.leftOut = reservedID
	case packet.HasControl(saved.ID):
		each.leftOut = controlCharacters
	case bridge:
		// It keeps its user, in case the signs mislead. A bridge that takes it over clears that.
		each.record.ExpirySeconds = session.NeverExpires
		c.Bridges = append(c.Bridges, saved.ID)
	case possibleBridge:
		// With persistent_client_expiration, a bridge has an expiry time from Mosquitto's last start,
		// which Mosquitto ignores. So one that has passed must not cost the backlog.
		if saved.Expires.After(c.now) {
			setExpiry(&each.record, saved.Expires, c.now)
		}
		c.PossibleBridges = append(c.PossibleBridges, saved.ID)
	case saved.ExpirySeconds == 0:
		each.leftOut = ended
	case saved.Expires.IsZero(): // It has no end, or was connected to an older release. Then its interval begins when the broker starts.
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
	if each.record.Listener = auth.KeyOfPort(saved.Port); bridge || possibleBridge || saved.UserUnknown {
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

// localPrefix begins the id of a bridge that has no local_clientid, but any client may choose such an id.
const localPrefix = "local."

// isBridge goes by signs, since the file does not say. A bridge comes through no listener, and its filters have
// No Local and Retain As Published. Releases before 2.0.16 give it no expiry interval, which sets it apart
// from every absent client.
func isBridge(saved *mosquittodb.Client) bool {
	local := strings.HasPrefix(saved.ID, localPrefix)
	if saved.ExpirySeconds == 0 {
		return saved.Port == 0 && (local || !slices.ContainsFunc(saved.Subscriptions, isOrdinary))
	}
	return local && len(saved.Subscriptions) > 0 && mayBeBridge(saved)
}

// mayBeBridge is for the later releases. There a bridge with a local_clientid looks just like an absent
// bridge of another broker, and one that only receives looks like an absent publisher.
func mayBeBridge(saved *mosquittodb.Client) bool {
	return saved.Port == 0 && saved.ExpirySeconds == session.NeverExpires && !slices.ContainsFunc(saved.Subscriptions, isOrdinary) &&
		(len(saved.Subscriptions) > 0 || strings.HasPrefix(saved.ID, localPrefix))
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
