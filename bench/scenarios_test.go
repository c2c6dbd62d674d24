//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

func tinySettings(t *testing.T, version wire.Version) settings {
	t.Helper()
	cpus, err := process.AllowedCPUs()
	if err != nil {
		t.Fatal(err)
	}
	if err := raiseFileLimit(); err != nil {
		t.Fatal(err)
	}
	return settings{
		clients:     load.Options{Version: version, PayloadBytes: 64, Patience: time.Minute},
		dir:         t.TempDir(),
		brokerCPUs:  cpus,
		duration:    10 * time.Millisecond,
		idleClients: 300,
		backlog:     3000,
		topics:      2000,
		wildcards:   2000,
		spreadBatch: 10,

		nodes: 2, takeoverSessions: 30, takeoverMessages: 1000,
		connecting: 20, remoteSessions: 30, faultTime: 200 * time.Millisecond,
	}
}

func needInstalled(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		if os.Getenv("HEIRMQ_TEST_STRICT") != "" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
}

func installedMosquitto(t *testing.T) broker {
	t.Helper()
	path, err := findMosquitto()
	needInstalled(t, err)
	mosquitto := mosquittoBroker()
	mosquitto.command[0] = path
	return mosquitto
}

func expectFigures(t *testing.T, settings settings, scenario scenario, broker broker) {
	t.Helper()
	figures, err := runTrial(t.Context(), settings, scenario, broker)
	if err != nil || len(figures) == 0 {
		t.Fatalf("got %d figures, error %v", len(figures), err)
	}
	for _, figure := range figures {
		// The growth of memory for a few clients can be too small to see.
		if figure.value <= 0 && figure.unit != unitPlain {
			t.Errorf("%s is %v", figure.label, figure)
		}
	}
}

func TestGeneralScenariosOnMosquitto(t *testing.T) {
	mosquitto := installedMosquitto(t)
	for _, scenario := range allScenarios() {
		if !scenario.suits(mosquitto) || scenario.bridged {
			continue
		}
		for _, version := range []wire.Version{wire.V311, wire.V5} {
			t.Run(fmt.Sprintf("%s/level%d", scenario.name, version), func(t *testing.T) {
				t.Parallel()
				expectFigures(t, tinySettings(t, version), scenario, mosquitto)
			})
		}
	}
}

// A payload of this size spans TLS records, WebSocket frames and reads.
func TestTransportsOnMosquitto(t *testing.T) {
	for _, transport := range []load.Transport{load.TLS, load.WebSocket} {
		t.Run(transport.String(), func(t *testing.T) {
			t.Parallel()
			settings := tinySettings(t, wire.V5)
			settings.clients.Transport, settings.clients.PayloadBytes = transport, 40_000
			pair := load.Shape{Groups: 1, Publishers: 1, Subscribers: 1, Pace: pace(1, 16)}
			expectFigures(t, settings, scenario{measure: throughput(pair)}, installedMosquitto(t))
		})
	}
}

func TestPeerClusterNodesKnowEachOthersPorts(t *testing.T) {
	peer := installedMosquitto(t)
	peer.kind, peer.config = kindPeerCluster, "# {index} {link-port} {link-port-1} {link-port-2}\n"+peer.config
	_, err := runTrial(t.Context(), tinySettings(t, wire.V311), scenario{measure: func(run *trial) ([]figure, error) {
		for node := range run.nodes {
			config, err := os.ReadFile(run.nodeFolder(node) + ".conf")
			if err != nil {
				return nil, err
			}
			var index, own int
			var links [2]int
			_, err = fmt.Sscanf(string(config), "# %d %d %d %d", &index, &own, &links[0], &links[1])
			if err != nil || index != node+1 || own != links[node] || links[0] == links[1] || len(run.clients.Ports) != run.nodes {
				t.Errorf("node %d has the config %q, and clients have the ports %v", node, config, run.clients.Ports)
			}
		}
		return nil, nil
	}}, peer)
	if err != nil {
		t.Error(err)
	}
}

// Of HeirMQ's own scenarios, this one asks for nothing beyond standard MQTT.
func TestBacklogOnMosquitto(t *testing.T) {
	expectFigures(t, tinySettings(t, wire.V311), scenario{measure: backlog}, installedMosquitto(t))
}

func TestOwnScenariosOnHeirMQ(t *testing.T) {
	heirmq := heirmqBroker("heirmq", nil)
	var err error
	if heirmq.command[0], err = buildHeirMQ(t.Context(), t.TempDir()); err != nil {
		t.Fatal(err)
	}
	for _, scenario := range allScenarios() {
		if !scenario.heirmqOnly || !scenario.suits(heirmq) {
			continue
		}
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			settings := tinySettings(t, wire.V5)
			settings.sessions, settings.retained = 20, 20
			settings.handovers, settings.handoverBacklog, settings.workers = 3, 3000, workersPerSpare+1
			settings.taggedClients, settings.tagWorkers, settings.importRows = 100, 5, 500
			settings.users = 200
			expectFigures(t, settings, scenario, heirmq)
			if scenario.name == "logins" {
				withAccounts := heirmq
				withAccounts.command = append(slices.Clone(heirmq.command), "--accounts")
				expectFigures(t, settings, scenario, withAccounts)
			}
		})
	}
	t.Run("bridge", func(t *testing.T) {
		t.Parallel()
		mosquitto, settings := installedMosquitto(t), tinySettings(t, wire.V311)
		settings.centres = centrePrograms{heirmq.command[0], mosquitto.command[0]}
		for _, edge := range []broker{heirmq, mosquitto} {
			expectFigures(t, settings, scenario{measure: bridge}, edge)
		}
	})
	cluster := clusterBroker("cluster", []string{"--lease", "1s"})
	cluster.command[0] = heirmq.command[0]
	// These share a cluster, since starting one is most of their time.
	t.Run("four nodes", func(t *testing.T) {
		t.Parallel()
		_, err := findRedis()
		needInstalled(t, err)
		scenarios, err := selectScenarios([]string{"arrive-persistent", "remote-memory", "quiet", "frozen-backup"})
		if err != nil {
			t.Fatal(err)
		}
		settings := tinySettings(t, wire.V5)
		settings.nodes, settings.idleClients = 4, 50
		expectFigures(t, settings, inTurn(scenarios), cluster)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		_, err := findRedis()
		needInstalled(t, err)
		scenarios, err := selectScenarios([]string{"stream", "durable", "connect", "takeover"})
		if err != nil {
			t.Fatal(err)
		}
		for _, scenario := range scenarios {
			t.Run(scenario.name, func(t *testing.T) { expectFigures(t, tinySettings(t, wire.V311), scenario, cluster) })
		}
	})
}

func inTurn(scenarios []scenario) scenario {
	return scenario{measure: func(t *trial) (all []figure, err error) {
		ports := t.clients.Ports
		for _, scenario := range scenarios {
			if err := t.aimAt(ports); err != nil {
				return nil, err
			}
			figures, err := scenario.measure(t)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", scenario.name, err)
			}
			all = append(all, figures...)
		}
		return all, nil
	}}
}

func TestRestartFailsWhenTheBrokerForgets(t *testing.T) {
	settings := tinySettings(t, wire.V311)
	settings.sessions, settings.retained = 20, 20
	_, err := runTrial(t.Context(), settings, scenario{measure: restart}, installedMosquitto(t))
	if err == nil || !strings.Contains(err.Error(), "lost the session") {
		t.Errorf("got %v from a broker that stores nothing", err)
	}
}

func TestSmallestAndLargestPayloads(t *testing.T) {
	for _, size := range []int{check.MinPayloadBytes, maxPayloadBytes} {
		settings := tinySettings(t, wire.V5)
		settings.clients.PayloadBytes = size
		pair := load.Shape{Groups: 1, Publishers: 1, Subscribers: 1, Pace: pace(1, 16)}
		expectFigures(t, settings, scenario{measure: throughput(pair)}, installedMosquitto(t))
	}
}

func TestBrokerThatCannotStartIsExplained(t *testing.T) {
	for line, want := range map[string]string{"no_such_setting 1": "no_such_setting", "allow_anonymous false": "CONNECT refused"} {
		mosquitto := installedMosquitto(t)
		mosquitto.config += line + "\n"
		_, err := runTrial(t.Context(), tinySettings(t, wire.V311), allScenarios()[0], mosquitto)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q: got %v, want it to say %q", line, err, want)
		}
	}
}
