package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/tcplink"
)

// bridgeTo is the bridge b, which waits little between its attempts.
func bridgeTo(url string, topics ...heirmq.BridgeTopic) heirmq.Bridge {
	return heirmq.Bridge{
		ID: "b", ClientID: "site", URL: url, Topics: topics,
		MinBackoff: heirmq.Duration(5 * time.Millisecond), MaxBackoff: heirmq.Duration(50 * time.Millisecond),
	}
}

func bridging(bridges ...heirmq.Bridge) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Bridges = bridges }
}

func goingOut(filter string) heirmq.BridgeTopic { return heirmq.BridgeTopic{Filter: filter} }

func comingIn(filter string) heirmq.BridgeTopic {
	return heirmq.BridgeTopic{Filter: filter, Direction: heirmq.BridgeIn}
}

func bothWays(filter string) heirmq.BridgeTopic {
	return heirmq.BridgeTopic{Filter: filter, Direction: heirmq.BridgeBoth}
}

// awaitBridgeWhere is about the bridge b.
func awaitBridgeWhere(t *testing.T, site *mqtttest.Endpoints, what string, holds func(api.Bridge) bool) (b api.Bridge) {
	t.Helper()
	mqtttest.Eventually(t, "a bridge that "+what, func() bool {
		b = readAPI[api.Bridge](newAPIUser(t, site), "GET bridges/b", "")
		return holds(b)
	})
	return b
}

func awaitBridgeIn(t *testing.T, site *mqtttest.Endpoints, state api.BridgeState, causeWords string) api.Bridge {
	t.Helper()
	return awaitBridgeWhere(t, site, fmt.Sprintf("is %s, after %q", state, causeWords), func(b api.Bridge) bool {
		return b.State == state && (causeWords == "" || b.LastFailure != nil && strings.Contains(b.LastFailure.Cause, causeWords))
	})
}

func awaitConnected(t *testing.T, site *mqtttest.Endpoints) api.Bridge {
	t.Helper()
	return awaitBridgeIn(t, site, api.BridgeConnected, "")
}

// parkedTopics are those of the bridge b's dead letters, between spaces.
func parkedTopics(t *testing.T, site *mqtttest.Endpoints) string {
	t.Helper()
	var topics []string
	for _, letter := range readAPI[api.Page[api.DeadLetter]](newAPIUser(t, site), "GET clients/$bridge%2Fb/dead-letters", "").Items {
		topics = append(topics, letter.Topic)
	}
	return strings.Join(topics, " ")
}

func awaitParkedTopics(t *testing.T, site *mqtttest.Endpoints, want string) {
	t.Helper()
	mqtttest.Eventually(t, "dead letters to "+want, func() bool { return parkedTopics(t, site) == want })
}

func newTCPLink(t *testing.T, target string) *tcplink.Link {
	t.Helper()
	link, err := tcplink.New(target, 0)
	mqtttest.Check(t, err)
	t.Cleanup(link.Close)
	return link
}

func urlOf(link *tcplink.Link) string { return "mqtt://" + link.Address() }
