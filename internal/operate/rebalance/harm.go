package rebalance

import (
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// returnSeconds is how long a moved client is given to come back. A session or a will that waits less may not wait long enough.
const returnSeconds = 60

// harm is what would come of closing a connection.
type harm struct {
	// will is published, and lossy may miss messages.
	will, lossy bool
}

func (h harm) allowedBy(request api.RebalanceRequest) bool {
	return (!h.will || request.Wills) && (!h.lossy || request.Lossy)
}

// judge needs the state lock. It reports false for a session that is never moved.
func judge(s *broker.Subscriber) (_ harm, movable bool) {
	if s == nil || s.Local() == nil || s.Local().Conn() == nil {
		return harm{}, false
	}
	conn, participant := s.Local().Conn(), s.Participant()
	switch {
	case conn.Protocol() == "": // an event stream or an endpoint
		return harm{}, false
	case !s.Address().IsValid(): // the embedding program, or a Unix socket, from which no other node is reached
		return harm{}, false
	case participant != nil && len(participant.Covered()) > 0: // its inherited work would change hands again
		return harm{}, false
	}
	h := harm{will: s.Will != nil && min(s.Will.DelaySeconds, s.ExpirySeconds) < returnSeconds}
	// A client that asked for a clean start is likely to ask again.
	if subscriptions := s.Subscriptions(); conn.StartedClean() || s.ExpirySeconds < returnSeconds {
		h.lossy = len(subscriptions) > 0 || participant != nil
	} else {
		h.lossy = slices.ContainsFunc(subscriptions, collectsNothingOffline)
	}
	return h, true
}

func collectsNothingOffline(s session.Subscription) bool {
	return s.QoS == 0 && !strings.HasPrefix(s.Filter, succession.Prefix)
}
