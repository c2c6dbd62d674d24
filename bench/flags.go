//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/bench/internal/wire"
	"github.com/heirmq/heirmq/internal/access/account"
)

const (
	maxPayloadBytes = 256 << 10
	// maxDuration keeps a run within the clients' keep-alive.
	maxDuration  = 10 * time.Minute
	maxLinkDelay = 2 * time.Second
)

// plan is the command line: what to run, on which brokers.
type plan struct {
	settings
	scenarios  []scenario
	brokers    []broker
	baseline   string
	rounds     int
	loadCPUs   process.CPUs
	heirmqPath string
}

// settings are the same in every run.
type settings struct {
	clients          load.Options
	dir              string
	brokerCPUs       process.CPUs
	warmUp, duration time.Duration

	idleClients, backlog, sessions, retained int
	handovers, handoverBacklog, workers      int
	taggedClients, tagWorkers, importRows    int
	users                                    int

	topics, wildcards, spreadBatch int

	centres   centrePrograms
	linkDelay time.Duration
	queueLead uint64

	nodes, takeoverSessions, takeoverMessages int
	connecting, remoteSessions                int
	faultTime                                 time.Duration
}

func parsePlan(arguments []string, help io.Writer) (*plan, error) {
	allowed, err := process.AllowedCPUs()
	if err != nil {
		return nil, err
	}
	p := &plan{loadCPUs: allowed[len(allowed)-1:]}
	p.brokerCPUs = allowed[:1]
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)

	var brokers brokerFlags
	brokers.define(flags)
	flags.StringVar(&p.heirmqPath, "heirmq", "", "`path` of a heirmq binary (default: build ./cmd/heirmq)")
	flags.StringVar(&p.baseline, "baseline", "", "`name` of the broker that ratios refer to (default: the table's last)")
	names := flags.String("scenarios", generalScenarioNames(), "comma-separated `names`")
	p.defineMethod(flags)
	p.defineSizes(flags)

	if err := flags.Parse(arguments); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			printHelp(flags, help)
		}
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	if p.scenarios, err = selectScenarios(splitList(*names)); err != nil {
		return nil, err
	}
	if p.brokers, err = brokers.resolve(); err != nil {
		return nil, err
	}
	if err := p.applyOwnFlags(brokers.own); err != nil {
		return nil, err
	}
	if p.baseline == "" {
		p.baseline = p.brokers[len(p.brokers)-1].name
	}
	return p, errors.Join(p.checkBrokers(), p.checkMethod(), p.checkCPUs(allowed))
}

func (p *plan) defineMethod(flags *flag.FlagSet) {
	p.clients.Version = wire.V311
	flags.Func("protocol", "MQTT `version`: 3.1.1 or 5 (default 3.1.1)", func(text string) error {
		switch text {
		case "3.1.1":
			p.clients.Version = wire.V311
		case "5", "5.0":
			p.clients.Version = wire.V5
		default:
			return errors.New("want 3.1.1 or 5")
		}
		return nil
	})
	flags.Func("transport", "`name` of what carries MQTT: tcp, tls or ws (default tcp)", func(text string) error {
		transport, known := map[string]load.Transport{"tcp": load.TCP, "tls": load.TLS, "ws": load.WebSocket}[text]
		if !known {
			return errors.New("want tcp, tls or ws")
		}
		p.clients.Transport = transport
		return nil
	})
	flags.StringVar(&p.clients.Username, "username", "", "user `name` of every client")
	flags.StringVar(&p.clients.Password, "password", "", "`password` of every client")
	flags.DurationVar(&p.duration, "duration", 3*time.Second, "measured time of a run")
	flags.DurationVar(&p.warmUp, "warm-up", 500*time.Millisecond, "unmeasured time before it")
	flags.DurationVar(&p.faultTime, "fault-time", 8*time.Second, "measured time from a node's fault, in the killed, frozen and paused scenarios")
	flags.DurationVar(&p.linkDelay, "link-delay", 50*time.Millisecond, "time that the link in bridge takes, each way")
	flags.Uint64Var(&p.queueLead, "default-queue", 0, "in bridge, leave Mosquitto its default queue of 1,000, and keep its publisher only so many `messages` ahead")
	flags.DurationVar(&p.clients.Patience, "patience", 30*time.Second, "silence from a broker that fails a run")
	flags.StringVar(&p.dir, "dir", "/var/tmp", "`folder` on a disk for the brokers' data")
	flags.Var(&p.brokerCPUs, "broker-cpus", "`list` of CPUs for the broker, such as 0,2-3")
	flags.Var(&p.loadCPUs, "load-cpus", "`list` of CPUs for the load")
	countVar(flags, &p.rounds, "rounds", 3, 1, 1000, "runs of each scenario on each broker")
	countVar(flags, &p.clients.PayloadBytes, "payload", 64, check.MinPayloadBytes, maxPayloadBytes, "bytes in a payload")
}

func (s *settings) defineSizes(flags *flag.FlagSet) {
	countVar(flags, &s.idleClients, "idle-clients", 15_000, 1, maxConnections, "clients in idle, connect, storm and arrive")
	countVar(flags, &s.topics, "topics", 100_000, 2*spreadPairs, 10_000_000, "topics in topics and retained")
	countVar(flags, &s.wildcards, "wildcards", 100_000, spreadPairs, 10_000_000, "standing subscriptions in wildcards")
	countVar(flags, &s.spreadBatch, "spread-batch", 400, 1, 10_000, "messages a write in topics and wildcards")
	countVar(flags, &s.backlog, "backlog", 10_000_000, 1, 1_000_000_000, "messages in backlog")
	countVar(flags, &s.sessions, "sessions", 100_000, 1, 10_000_000, "persistent sessions in restart")
	countVar(flags, &s.retained, "retained", 1_000_000, 1, 100_000_000, "retained messages in restart")
	countVar(flags, &s.handovers, "handovers", 100, 100, 10_000, "samples for each backlog in handover")
	countVar(flags, &s.handoverBacklog, "handover-backlog", 1_000_000, 1, 100_000_000, "messages in handover's big backlog")
	countVar(flags, &s.workers, "workers", 5000, 1, maxConnections, "workers in mass-failover")
	countVar(flags, &s.taggedClients, "tagged-clients", 100_000, 1, maxInventoryRows, "tagged publishers in the table in tags")
	countVar(flags, &s.tagWorkers, "tag-workers", 1000, 1, maxConnections/4, "subscribers on the one filter in tags")
	countVar(flags, &s.users, "users", 100_000, 1, account.MaxAccounts, "users that the broker knows in logins")
	countVar(flags, &s.importRows, "import-rows", 1_000_000, 1, maxInventoryRows, "rows in tag-import")
	countVar(flags, &s.nodes, "nodes", 2, 2, 64, "nodes in a cluster")
	countVar(flags, &s.connecting, "connecting", 200, 1, maxConnections, "clients that connect at a time in arrive")
	countVar(flags, &s.remoteSessions, "remote-sessions", 100_000, 2, 10_000_000, "persistent sessions in remote-memory")
	countVar(flags, &s.takeoverSessions, "takeover-sessions", 10_000, 1, 10_000_000, "persistent sessions in takeover")
	countVar(flags, &s.takeoverMessages, "takeover-messages", 1_000_000, 1, 1_000_000_000, "messages that wait for them")
}

// maxConnections is what fits in Linux's default range of local ports.
const maxConnections = 28_000

func countVar(flags *flag.FlagSet, target *int, name string, initial, least, most int, usage string) {
	*target = initial
	flags.Func(name, fmt.Sprintf("`number` of %s (default %d)", usage, initial), func(text string) (err error) {
		if *target, err = strconv.Atoi(text); err != nil || *target < least || *target > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return nil
	})
}

func (p *plan) checkBrokers() error {
	if indexOfBroker(p.brokers, p.baseline) < 0 {
		return fmt.Errorf("-baseline %q is not one of the brokers", p.baseline)
	}
	for _, scenario := range p.scenarios {
		if !slices.ContainsFunc(p.brokers, scenario.suits) {
			return fmt.Errorf("scenario %s needs %s among the brokers", scenario.name, scenario.needs())
		}
	}
	return nil
}

func (p *plan) checkMethod() error {
	switch {
	case p.duration <= 0 || p.duration > maxDuration:
		return fmt.Errorf("-duration must be above 0 and at most %v", maxDuration)
	case p.faultTime <= 0 || p.faultTime > maxDuration:
		return fmt.Errorf("-fault-time must be above 0 and at most %v", maxDuration)
	case p.warmUp < 0 || p.warmUp > maxDuration:
		return fmt.Errorf("-warm-up must be from 0 to %v", maxDuration)
	case p.linkDelay < 0 || p.linkDelay > maxLinkDelay:
		return fmt.Errorf("-link-delay must be from 0 to %v", maxLinkDelay)
	case p.clients.Patience <= 0:
		return errors.New("-patience must be above 0")
	case p.clients.Password != "" && p.clients.Username == "":
		return errors.New("-password needs -username")
	case max(len(p.clients.Username), len(p.clients.Password)) > math.MaxUint16:
		return fmt.Errorf("-username and -password hold at most %d bytes each", math.MaxUint16)
	}
	return nil
}

func (p *plan) checkCPUs(allowed process.CPUs) error {
	if !slices.ContainsFunc(p.brokerCPUs, func(cpu int) bool { return !slices.Contains(p.loadCPUs, cpu) }) {
		return fmt.Errorf("-broker-cpus and -load-cpus must differ: the broker needs a CPU to itself (available: %v)", allowed)
	}
	for _, cpu := range slices.Concat(p.brokerCPUs, p.loadCPUs) {
		if !slices.Contains(allowed, cpu) {
			return fmt.Errorf("CPU %d is not among the available CPUs, %v", cpu, allowed)
		}
	}
	return nil
}

func printHelp(flags *flag.FlagSet, help io.Writer) {
	text := "Usage: go run ./bench [flags]\n\nScenarios:\n"
	for _, scenario := range allScenarios() {
		text += fmt.Sprintf("  %-17s %s", scenario.name, scenario.about)
		switch {
		case scenario.clusterOnly:
			text += " (cluster only)"
		case scenario.heirmqOnly:
			text += " (HeirMQ only)"
		case scenario.bridged:
			text += " (HeirMQ and Mosquitto only)"
		}
		text += "\n"
	}
	_, _ = fmt.Fprint(help, text, "\nFlags:\n")
	flags.SetOutput(help)
	flags.PrintDefaults()
}

func splitList(text string) []string {
	return strings.Fields(strings.ReplaceAll(text, ",", " "))
}
