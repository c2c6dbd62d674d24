//go:build unix

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterFollowsASentinelFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]func(*redistest.Sentinel){
		"ordered": (*redistest.Sentinel).Failover, "primary killed": (*redistest.Sentinel).KillPrimary,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.StartSentinel(t)
			cluster := mqtttest.ServeCluster(t, redis.URL(), 2)
			load := roam(t, cluster, 2)
			failover(redis)
			// The old primary may still be there, and still take writes.
			mqtttest.Eventually(t, "the nodes to read from the new primary", func() bool {
				return redisInfo(t, redis.Primary, "blocked_clients") >= len(cluster.Nodes)
			})
			load.flow(4)
			load.finish()
		})
	}
}

func TestClusterFollowsAReshardingAndAFailoverOfRedisClusterUnderLoad(t *testing.T) {
	t.Parallel()
	redis := redistest.StartCluster(t)
	cluster := mqtttest.ServeCluster(t, redis.URL(), 3)
	leaveQueues(cluster.Nodes...)
	load := roam(t, cluster, 3)
	for _, primary := range redis.Primaries {
		if len(primary.List("KEYS", "*:directory:*")) == 0 {
			t.Fatalf("the server at %s has no part of the directory", primary.Address())
		}
		for _, key := range primary.List("KEYS", "*:inbox:*") {
			expectSame(t, "whether the slot of "+key+" is tied to others", strings.Contains(key, "{"), false)
		}
	}
	if redis.MoveSlots() == 0 {
		t.Fatal("no slot has a key")
	}
	load.flow(3)
	redis.FailOver(0)
	load.flow(3)
	load.finish()
	takeQueues(t, cluster.Nodes[0], cluster.Nodes...)
}

func TestClusterResumesUnaidedAfterRedisFails(t *testing.T) {
	t.Parallel()
	type faults struct {
		begin, end func()
		// silent says that no lease can be renewed meanwhile.
		silent bool
	}
	for name, plan := range map[string]func(*redistest.Server, *redistest.Proxy) faults{
		"away":            func(_ *redistest.Server, p *redistest.Proxy) faults { return faults{p.Block, p.Unblock, true} },
		"frozen":          func(s *redistest.Server, _ *redistest.Proxy) faults { return faults{s.Pause, s.Resume, true} },
		"restarted empty": func(s *redistest.Server, _ *redistest.Proxy) faults { return faults{s.Kill, s.Restart, false} },
		"full": func(s *redistest.Server, _ *redistest.Proxy) faults {
			limit := func(size string) func() { return func() { s.Do("CONFIG", "SET", "maxmemory", size) } }
			return faults{limit("1"), limit("0"), false}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			proxy := redis.Proxy()
			fault, cluster := plan(redis, proxy), mqtttest.ServeCluster(t, proxy.URL(), 2, withShortLease()...)
			load := roam(t, cluster, 4)
			publishers := []*mqtttest.Client{cluster.Nodes[0].Connect(v5, ""), cluster.Nodes[1].Connect(v5, "")}
			cluster.Nodes[1].Connect(v5, "collector", mqtttest.Persistent).Subscribe(1, "late").Disconnect()

			fault.begin()
			began := time.Now()
			for i, node := range cluster.Nodes {
				// An idle node has no cause to write, and so none to notice a full Redis.
				_, _ = publishers[i].Conn.Write(v5.Encode(&packets.Publish{Topic: "unheard", Payload: []byte("x"), Retain: true}))
				mqtttest.Eventually(t, "/readyz to blame Redis", func() bool {
					status, answer := node.Request(http.MethodGet, "/readyz", "")
					return status == http.StatusServiceUnavailable && strings.Contains(answer, "Redis")
				})
				mqtttest.Eventually(t, "the log to blame Redis", func() bool {
					return len(node.Stderr.Lines("level=WARN", "Redis"))+len(node.Stderr.Lines("level=ERROR", "Redis")) > 0
				})
			}
			if fault.silent {
				mqtttest.Eventually(t, "the leases to end", func() bool { return time.Since(began) > shortLease })
				expectNoPuback(t, publishers[0], "late")
			}

			fault.end()
			cluster.Running().AwaitReady()
			load.flow(4)
			load.finish()
			expectRouting(callers(cluster.Nodes...))
		})
	}
}

// expectNoPuback has to go by time, since a withheld PUBACK holds back any
// answer behind it. A slow machine can only make it pass.
func expectNoPuback(t *testing.T, publisher *mqtttest.Client, topic string) {
	t.Helper()
	_, _ = publisher.Conn.Write(v5.Encode(&packets.Publish{Topic: topic, QoS: 1, PacketID: 1})) // the node may have closed it
	_ = publisher.Conn.SetReadDeadline(time.Now().Add(shortLease / 5))
	answer := make([]byte, 5)
	if _, err := publisher.Conn.Read(answer); err == nil && answer[0]>>4 == packets.PUBACK && answer[4] < 0x80 {
		t.Error("a node with no lease acknowledged a message")
	}
}

func TestClusterKeepsRedisSmallUnderSteadyLoad(t *testing.T) {
	cluster, redis := serveNodes(t, 2)
	const totalBytes = 48 << 20
	subscriber := cluster.Nodes[1].Connect(v5, "subscriber").Subscribe(1, "bulk/#")
	before := redisInfo(t, redis, "used_memory")
	streamThrough(cluster.Nodes[0].Connect(v5, "publisher"), totalBytes, subscriber)
	if carried := redisInfo(t, redis, "total_net_input_bytes"); carried < totalBytes {
		t.Fatalf("only %d bytes went through Redis", carried)
	}
	if grown := redisInfo(t, redis, "used_memory_peak") - before; grown > totalBytes/4 {
		t.Errorf("Redis grew by %d bytes while it carried %d", grown, totalBytes)
	}
}
