package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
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

// A cable joins a port of its own to a broker, while it is plugged in.
type cable struct {
	address string
	mu      sync.Mutex
	target  string
	conns   []net.Conn
}

func newCable(t *testing.T, target string) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	c := &cable{address: listener.Addr().String(), target: target}
	t.Cleanup(func() {
		_ = listener.Close()
		c.plug("")
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			c.join(near)
		}
	}()
	return c
}

func (c *cable) url() string { return "mqtt://" + c.address }

func (c *cable) join(near net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	far, err := net.Dial("tcp", c.target)
	if err != nil {
		_ = near.Close()
		return
	}
	c.conns = append(c.conns, near, far)
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1])
			_ = ends[0].Close()
		}()
	}
}

// plug cuts its connections, and gives it another target or none.
func (c *cable) plug(target string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.target, c.conns = target, nil
}
