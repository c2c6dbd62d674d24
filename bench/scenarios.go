//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/bench/internal/load"
)

// scenario is one thing to measure on a freshly started broker.
type scenario struct {
	name, about string
	// measure returns the same figures, in the same order, on every run.
	measure func(*trial) ([]figure, error)
	// heirmqOnly scenarios run only when asked for, and may add heirmqFlags.
	heirmqOnly  bool
	heirmqFlags []string
	// clusterOnly ones, among those, are for a cluster and not for one node.
	clusterOnly bool
	// bridged ones also run only when asked for, on the brokers that can be given a bridge.
	bridged bool
}

func allScenarios() []scenario {
	return append([]scenario{
		{
			name: "stream", about: "16 pairs, QoS 0, 400 messages a write",
			measure: throughput(load.Shape{Groups: 16, Publishers: 1, Subscribers: 1, Pace: pace(0, 400)}),
		},
		{
			name: "fanout", about: "1 publisher to 500 subscribers, QoS 0, 50 messages a write",
			measure: throughput(load.Shape{Groups: 1, Publishers: 1, Subscribers: 500, Pace: pace(0, 50)}),
		},
		{
			name: "acked", about: "50 pairs, QoS 1, 16 messages in flight each",
			measure: throughput(load.Shape{Groups: 50, Publishers: 1, Subscribers: 1, Pace: pace(1, 16)}),
		},
		{
			name: "fleet", about: "2,000 publishers to 1 wildcard subscriber, QoS 1, 1 message in flight each",
			measure: throughput(load.Shape{Groups: 1, Publishers: 2000, Subscribers: 1, Pace: pace(1, 1)}),
		},
		{
			name: "idle", about: "memory for -idle-clients with one subscription each",
			measure: idle,
		},
		{
			name: "connect", about: "the time for -idle-clients to connect and subscribe",
			measure: connect,
		},
		{
			name: "durable", about: "acked, with persistent sessions",
			measure: throughput(load.Shape{Groups: 50, Publishers: 1, Subscribers: 1, Pace: pace(1, 16), Session: load.Persistent}),
		},
		{
			name: "latency", about: "1 pair, QoS 0, one message at a time",
			measure: latency(load.Shape{Groups: 1, Publishers: 1, Subscribers: 1, Pace: pace(0, 1)}),
		},
		{
			name: "qos2", about: "acked, at QoS 2",
			measure: throughput(load.Shape{Groups: 50, Publishers: 1, Subscribers: 1, Pace: pace(2, 16)}),
		},
		{
			name: "topics", about: "stream, spread over -topics with an exact subscription each",
			measure: manyTopics,
		},
		{
			name: "wildcards", about: "stream through -wildcards filters, while other clients subscribe and unsubscribe",
			measure: wildcards,
		},
		{
			name: "retained", about: "a retained message goes to each of -topics, and a new subscriber takes them all",
			measure: retainedFlood,
		},
		{
			name: "storm", about: "connect, with every client at once, and retries",
			measure: storm,
		},
		{
			name: "bridge", about: "QoS 1 messages cross the broker's bridge to a centre that is -link-delay away",
			measure: bridge, bridged: true,
		},
		{
			name: "backlog", about: "an offline session collects -backlog QoS 1 messages, then drains them",
			measure: backlog, heirmqOnly: true,
		},
		{
			name: "restart", about: "a kill and a new start, with -sessions and -retained messages stored",
			measure: restart, heirmqOnly: true,
		},
		{
			name: "handover", about: "from a worker's death to its spare's first message",
			measure: handover, heirmqOnly: true,
		},
		{
			name: "mass-failover", about: "-workers die at once, each with one message, and a spare for every 500",
			measure: massFailover, heirmqOnly: true,
		},
		{
			name: "tags", about: "the cost of a delivery to 1 of -tag-workers on one filter, against routing by topic",
			measure: tagRouting, heirmqOnly: true, heirmqFlags: withHTTP(),
		},
		{
			name: "tag-import", about: "a CSV file of -import-rows is imported while tagged traffic flows",
			measure: tagImport, heirmqOnly: true, heirmqFlags: withHTTP(),
		},
		{
			name: "logins", about: "the cost of a login and of a delivery with -users, in files or, under --accounts, imported from them",
			measure: logins, heirmqOnly: true, heirmqFlags: append(withHTTP(), "--allow-anonymous"),
		},
		{
			name: "web", about: "50 senders POST numbered messages for an offline session, against a handler that does nothing",
			measure: func(t *trial) ([]figure, error) { return webPublishing(t, leanSenders) }, heirmqOnly: true, heirmqFlags: withWeb(),
		},
		{
			name: "web-client", about: "web, with net/http's client for the senders",
			measure: func(t *trial) ([]figure, error) { return webPublishing(t, newClientSenders) }, heirmqOnly: true, heirmqFlags: withWeb(),
		},
		{
			name: "takeover", about: "a node with -takeover-sessions and -takeover-messages is destroyed",
			measure: takeover, heirmqOnly: true, clusterOnly: true,
		},
		{
			name: "arrive", about: "the CPU time for each of -idle-clients to connect and subscribe, -connecting at a time",
			measure: arrive(load.Clean), heirmqOnly: true, clusterOnly: true,
		},
		{
			name: "arrive-persistent", about: "arrive, with persistent sessions",
			measure: arrive(load.Persistent), heirmqOnly: true, clusterOnly: true,
		},
		{
			name: "remote-memory", about: "what the other nodes hold for -remote-sessions on one",
			measure: remoteMemory, heirmqOnly: true, clusterOnly: true,
		},
		{
			name: "quiet", about: "the CPU time that a node without clients costs",
			measure: quiet, heirmqOnly: true, clusterOnly: true,
		},
	}, faultScenarios()...)
}

// withHTTP overrides the "--http off" of every other scenario.
func withHTTP() []string { return []string{"--http", "127.0.0.1:{http-port}"} }

func withWeb() []string { return []string{"--web", "127.0.0.1:{http-port}"} }

// pace gives every scenario the same lead, in batches: enough that the broker
// has work while the load reads and writes.
func pace(qos byte, batch uint64) load.Pace {
	return load.Pace{QoS: qos, Batch: batch, Ahead: 4 * batch}
}

func (s scenario) suits(b broker) bool {
	if s.clusterOnly {
		return b.kind == kindCluster
	}
	if s.bridged {
		return b.kind == kindHeirMQ || b.kind == kindMosquitto
	}
	return !s.heirmqOnly || b.kind == kindHeirMQ
}

// needs names the built-in broker that suits it.
func (s scenario) needs() string {
	if s.clusterOnly {
		return "cluster"
	}
	return "heirmq"
}

func generalScenarioNames() string {
	var names []string
	for _, scenario := range allScenarios() {
		if !scenario.heirmqOnly && !scenario.bridged {
			names = append(names, scenario.name)
		}
	}
	return strings.Join(names, ",")
}

// selectScenarios returns the named scenarios, each once, in their usual order.
func selectScenarios(names []string) ([]scenario, error) {
	if len(names) == 0 {
		return nil, errors.New("no scenario to run; -help lists them")
	}
	all := allScenarios()
	for _, name := range names {
		if !slices.ContainsFunc(all, func(s scenario) bool { return s.name == name }) {
			return nil, fmt.Errorf("no scenario is named %q; -help lists them", name)
		}
	}
	return slices.DeleteFunc(all, func(s scenario) bool { return !slices.Contains(names, s.name) }), nil
}
