//go:build unix

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// healingTime bounds each wait, with room for a busy machine. Only a failing test uses it up.
const healingTime = time.Minute

// shortFaultRun is the rounds in which seed 0 has each of faultKinds.
const shortFaultRun = 7

// TestClusterFaults is the fault harness that docs/testing.md describes.
func TestClusterFaults(t *testing.T) {
	known := slices.Concat(faultKinds, laterFaultKinds)
	kinds := known
	if names := os.Getenv("HEIRMQ_TEST_FAULTS"); names != "" {
		kinds = nil
		for name := range strings.SplitSeq(names, ",") {
			if kinds = append(kinds, faultKind(name)); !slices.Contains(known, faultKind(name)) {
				t.Fatalf("HEIRMQ_TEST_FAULTS has %q, which is not one of %v", name, known)
			}
		}
	}
	rounds, err := strconv.ParseUint(cmp.Or(os.Getenv("HEIRMQ_TEST_ROUNDS"), strconv.Itoa(shortFaultRun)), 10, 16)
	mqtttest.Check(t, err)
	forEachSeed(t, func(t *testing.T, seed uint64) {
		layout := faultLayouts[seed%uint64(len(faultLayouts))]
		plan := planFaults(seed, layout, kinds, int(rounds))
		if len(plan) == 0 {
			t.Skip("no fault is left for ", layout)
		}
		s := newFaultStage(t, seed, layout, layout.mayLackTakeover(plan))
		defer s.report()
		s.start()
		for i, round := range plan {
			s.note("round %d", i+1)
			s.play(round)
		}
		s.finish()
	})
}

// A faultStage is a cluster under traffic, whose every node reaches Redis through
// a proxy of its own. Only the test's goroutine uses it.
type faultStage struct {
	t      *testing.T
	seed   uint64
	layout faultLayout

	redis   *redistest.Server
	cluster *mqtttest.Cluster
	// members are the nodes that have not left for good, and struck those that this round has chosen.
	members, struck []*faultNode
	// calm says that the round began with every backup in place, and has one fault.
	calm bool
	// troubled says that one of its faults has begun.
	troubled bool

	load     *workload.Workload
	stopLoad func()

	diary []string
	runs  []faultRun
}

type faultNode struct {
	*mqtttest.Server
	proxy *redistest.Proxy
	local bool
	// firstBackup is the node that would have taken it over when the round began, if there was
	// one.
	firstBackup string
}

func newFaultStage(t *testing.T, seed uint64, layout faultLayout, noTakeover bool) *faultStage {
	t.Helper()
	s := &faultStage{t: t, seed: seed, layout: layout, redis: redistest.Start(t), stopLoad: func() {}}
	s.cluster = mqtttest.ServeCluster(t, s.redis.URL(), 0, append(withShortLease(), mqtttest.WebFlag, "--backups", strconv.Itoa(layout.backups), "--log-level", "debug")...)
	pause, err := time.ParseDuration(cmp.Or(os.Getenv("HEIRMQ_TEST_PAUSE"), "20ms"))
	mqtttest.Check(t, err)
	s.load = workload.Options{
		Pause: pause, Patience: max(2*shortLease, 80*pause),
		CleanPublisher: !noTakeover, NoTakeover: noTakeover,
		Successor: true, Teams: true, API: s.cluster.APIs, Web: s.cluster.Webs,
	}.New(seed)
	return s
}

func (s *faultStage) start() {
	for range s.layout.nodes {
		s.launch(s.add())
	}
	s.admit(s.members...)
	ctx, cancel := context.WithTimeout(s.t.Context(), healingTime)
	defer cancel()
	s.load.Subscribe(ctx, s.cluster.Addresses()...)
	s.stopLoad = s.load.Roam(s.t.Context(), s.cluster.Addresses)
	s.awaitTraffic()
}

// add returns a new member that has not been started.
func (s *faultStage) add() *faultNode {
	index := len(s.cluster.Nodes)
	node := &faultNode{proxy: s.redis.Proxy(), local: index < s.layout.local || s.layout.local == s.layout.nodes}
	mode := api.ModeGlobal
	if node.local {
		mode = api.ModeLocal
	}
	node.Server = s.cluster.Add("--cluster", node.proxy.URL(), "--group", fmt.Sprint("group-", index%s.layout.groups), "--backup-mode", mode)
	s.members = append(s.members, node)
	return node
}

func (s *faultStage) launch(node *faultNode) {
	s.cluster.Launch(node.Server)
	s.runs = append(s.runs, faultRun{node.Name, node.Process})
}

func (s *faultStage) admit(nodes ...*faultNode) {
	for _, node := range nodes {
		s.cluster.Admit(node.Server)
		s.note("%s is ready at %s", node.Name, node.Address())
	}
}

// play repairs the faults in the opposite order, and only then waits for any node,
// since one fault can keep another's victim from coming back.
func (s *faultStage) play(round faultRound) {
	if !round.hasty {
		s.await("backups", s.cluster.Unsettled)
	}
	s.struck, s.troubled, s.calm = nil, false, !round.hasty && len(round.blows) == 1
	for _, shown := range s.survey(s.members[0]).Nodes {
		for _, node := range s.members {
			if node.Name == shown.Name {
				node.firstBackup = cmp.Or(shown.Backups...)
			}
		}
	}
	var repairs []faultRepair
	for _, blow := range round.blows {
		repairs = append(repairs, s.strike(blow))
		s.troubled = s.troubled || !blow.kind.planned()
		time.Sleep(blow.lasts)
	}
	for _, repair := range slices.Backward(repairs) {
		if repair.undo != nil {
			repair.undo()
		}
	}
	// Joins and drains are waited for last, since they need the other nodes to have recovered.
	for _, planned := range []bool{false, true} {
		for i, repair := range slices.Backward(repairs) {
			if repair.await != nil && round.blows[i].kind.planned() == planned {
				repair.await()
			}
		}
	}
	s.awaitTraffic()
}

func (s *faultStage) survey(node *faultNode) (shown api.Cluster) {
	s.t.Helper()
	_, answer := node.Request(http.MethodGet, "/api/v1/cluster", "")
	mqtttest.Check(s.t, json.Unmarshal([]byte(answer), &shown))
	return shown
}

// awaitTraffic waits until every member is ready, and every client is served.
func (s *faultStage) awaitTraffic() {
	s.t.Helper()
	for _, node := range s.members {
		if node.Exited() {
			s.t.Fatalf("%s has ended by itself, with status %d", node.Name, node.Wait())
		}
		node.AwaitReady()
	}
	since := len(s.load.History())
	s.await("clients to be served", func() error {
		if stalled := s.load.Stalled(since); len(stalled) > 0 && s.load.Err() == nil {
			return fmt.Errorf("%v are not", stalled)
		}
		return nil
	})
	if s.load.CheckSoFar(); s.load.Err() != nil {
		s.t.Fatal("the promise is broken")
	}
}

// await is [mqtttest.Eventually] for a condition that can say why it does not hold.
func (s *faultStage) await(what string, condition func() error) {
	s.t.Helper()
	deadline := time.Now().Add(healingTime)
	for err := condition(); err != nil; err = condition() {
		if time.Sleep(shortLease / 40); time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s: %v", what, err)
		}
	}
}

// finish has the clients collect all that they are owed, from a cluster that must be whole again.
func (s *faultStage) finish() {
	s.note("the clients finish")
	s.stopLoad()
	ctx, cancel := context.WithTimeout(s.t.Context(), healingTime)
	defer cancel()
	if s.load.Finish(ctx, s.cluster.Addresses()...); s.load.Err() != nil {
		s.t.Fatal("the promise is broken")
	}
	s.await("backups", s.cluster.Unsettled)
	s.await("the nodes to pass everything on", func() error {
		shown := s.survey(s.members[0])
		if len(shown.Takeovers) > 0 || slices.ContainsFunc(shown.Nodes, func(n api.Node) bool { return n.Backlog > 0 }) {
			return fmt.Errorf("the cluster is %+v", shown)
		}
		return nil
	})
	s.cluster.Running().Settle()
	ctx, cancel = context.WithTimeout(s.t.Context(), healingTime)
	defer cancel()
	var nodes []*mqtttest.Server
	for _, node := range s.members {
		s.load.CheckRetained(ctx, node.Address())
		nodes = append(nodes, node.Server)
	}
	expectRouting(callers(nodes...))
}
