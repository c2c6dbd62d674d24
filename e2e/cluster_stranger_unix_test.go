//go:build unix

package e2e

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterNodesThatFindEachOtherLateCatchUpBeforeTheyServe(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	cluster := mqtttest.ServeCluster(t, redis.URL(), 0, localMode, "--lease", "12s")
	a := cluster.Join("--cluster", proxy.URL())

	proxy.Block()
	redis.Do("FLUSHALL")
	b := cluster.Join()
	leaveQueue(b, "away", 10)
	b.Freeze()
	proxy.Unblock()
	awaitLog(t, a, "a node is joining", "node=b")
	expectConnack(t, a.Dial(v5), packets.ConnackServerUnavailable, "away", mqtttest.Persistent)

	b.Thaw()
	a.AwaitReady()
	takeQueue(t, a, "away", 10)
}
