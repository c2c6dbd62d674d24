//go:build unix

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const rentedChannels = "--redis-channels=orders/#"

// manualsRights returns the rules of the manual's ACL line, with those that it adds for
// channels.
func manualsRights(t *testing.T) string {
	t.Helper()
	lines := regexp.MustCompile(`(?m)^ACL SETUSER heirmq (?:on >PASSWORD )?(.*)$`).FindAllStringSubmatch(readText(t, "../docs/cluster.md"), -1)
	if len(lines) != 2 {
		t.Fatalf("the manual has %d ACL lines", len(lines))
	}
	return lines[0][1] + " " + lines[1][1]
}

// expectChannels sends a message each way between MQTT and Redis.
func expectChannels(t *testing.T, node *mqtttest.Server, redis *redistest.Server) {
	t.Helper()
	client, backend := node.Connect(v5, "").Subscribe(1, "orders/in"), redis.Subscribe("orders/out")
	defer client.Disconnect()
	redis.Do("PUBLISH", "orders/in", "from Redis")
	client.Take("orders/in", "from Redis")
	client.Publish("orders/out", "from MQTT", 1)
	_, payload := backend.Next()
	expectSame(t, "the payload", payload, "from MQTT")
}

func TestClusterWorksAsARestrictedRedisUser(t *testing.T) {
	t.Parallel()
	for user, rights := range map[string]string{
		"the manual's": manualsRights(t), "nothing dangerous": "~* &* +@all -@dangerous",
	} {
		// Each returns the URL, and every server with a primary first.
		for mode, start := range map[string]func(*testing.T) (string, []*redistest.Server){
			"one server": func(t *testing.T) (string, []*redistest.Server) {
				redis := redistest.Start(t)
				return redis.URL() + "/3", []*redistest.Server{redis}
			},
			"Sentinel": func(t *testing.T) (string, []*redistest.Server) {
				redis := redistest.StartSentinel(t)
				return redis.URL(), []*redistest.Server{redis.Primary, redis.Replica}
			},
			"Cluster": func(t *testing.T) (string, []*redistest.Server) {
				redis := redistest.StartCluster(t)
				return redis.URL(), redis.Primaries
			},
		} {
			t.Run(user+", "+mode, func(t *testing.T) {
				url, servers := start(t)
				cluster := mqtttest.ServeCluster(t, redistest.AddUser(url, rights, servers...), 2, rentedChannels)
				expectRouting(callers(cluster.Nodes...))
				expectChannels(t, cluster.Nodes[1], servers[0])
				load := roam(t, cluster, 2)
				load.flow(2)
				load.finish()
				cluster.Stop(cluster.Nodes[1])
				for _, server := range servers {
					// Redis records each refusal, also one that the nodes have passed over.
					refusals := server.List("ACL", "LOG")
					for i, field := range refusals {
						if field == "object" && (refusals[i+1] != "info" || strings.Contains(rights, "+info")) {
							t.Errorf("Redis refused %s", refusals[i+1])
						}
					}
				}
			})
		}
	}
}

func TestClusterNamesAMissingRightToChannelsAndIsNotReady(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := redistest.AddUser(redis.URL(), "~* &orders/* +@all", redis)
	const missing = "lacks &heirmq:* &orders*"
	expectWords(t, mqtttest.Refuse(t, "--cluster", url, rentedChannels), missing)

	grant := func() { redis.Do("ACL", "SETUSER", "heirmq", "&heirmq:*", "&orders*", "+publish") }
	grant()
	node := mqtttest.ServeCluster(t, url, 1, rentedChannels).Nodes[0]
	expectUnready := func(reason string) {
		t.Helper()
		node.Stderr.Await("level=WARN", reason)
		mqtttest.Eventually(t, "/readyz to name the right", func() bool {
			status, answer := node.Request(http.MethodGet, "/readyz", "")
			return status == http.StatusServiceUnavailable && strings.Contains(strings.ReplaceAll(answer, `\u0026`, "&"), reason)
		})
		grant()
		node.AwaitReady()
	}
	redis.Do("ACL", "SETUSER", "heirmq", "resetchannels", "&orders/*")
	expectUnready(missing)
	expectChannels(t, node, redis)

	backend := redis.Subscribe("orders/held")
	redis.Do("ACL", "SETUSER", "heirmq", "-publish")
	node.Connect(v5, "").Publish("orders/held", "until allowed", 0)
	expectUnready("lacks +publish")
	_, payload := backend.Next()
	expectSame(t, "the payload", payload, "until allowed")
}

func TestClusterLogsAndCountsAGapInItsSubscription(t *testing.T) {
	cluster, redis := serveNodes(t, 1, rentedChannels, "--lease", "30s")
	node := cluster.Nodes[0]
	gaps := func() int { return metricOf(t, &node.Endpoints, "heirmq_redis_channel_gaps_total") }
	expectChannels(t, node, redis)
	expectSame(t, "gaps at first", gaps(), 0)

	// One such message is enough for Redis. Valkey cuts off only a subscriber that does not read.
	large := strings.Repeat("x", 33<<20)
	node.Freeze()
	mqtttest.Eventually(t, "Redis to cut the node off", func() bool { return redis.Do("PUBLISH", "orders/large", large) == "0" })
	node.Thaw()
	node.Stderr.Await("level=WARN", "lost the subscription to Redis channels")
	node.Stderr.Await("subscribed to Redis channels again", "gap=")
	expectSame(t, "gaps", gaps(), 1)
	node.AwaitReady()
	expectChannels(t, node, redis)
}

func TestClusterWorksUnderAnyEvictionPolicy(t *testing.T) {
	t.Parallel()
	for policy, warnings := range map[string]int{"volatile-lru": 0, "allkeys-lru": 1} {
		redis := redistest.Start(t, "--maxmemory", "64mb", "--maxmemory-policy", policy)
		cluster := mqtttest.ServeCluster(t, redis.URL(), 2, rentedChannels)
		expectRouting(callers(cluster.Nodes...))
		expectSame(t, "warnings of "+policy, len(cluster.Nodes[0].Stderr.Lines("level=WARN", policy)), warnings)
	}
}
