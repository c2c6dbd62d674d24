//go:build unix

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/hang"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

const defaultFaultRounds = 3

// TestClusterFaults is the fault harness that docs/testing.md describes.
func TestClusterFaults(t *testing.T) {
	kinds := faultKinds
	if names := os.Getenv("HEIRMQ_TEST_FAULTS"); names != "" {
		kinds = nil
		for name := range strings.SplitSeq(names, ",") {
			if kinds = append(kinds, faultKind(name)); !slices.Contains(faultKinds, faultKind(name)) {
				t.Fatalf("HEIRMQ_TEST_FAULTS has %q, which is not one of %v", name, slices.Compact(slices.Clone(faultKinds)))
			}
		}
	}
	rounds, err := strconv.ParseUint(cmp.Or(os.Getenv("HEIRMQ_TEST_ROUNDS"), strconv.Itoa(defaultFaultRounds)), 10, 16)
	mqtttest.Check(t, err)
	forEachSeed(t, func(t *testing.T, seed uint64) {
		t.Parallel()
		s := newFaultStage(t, seed, faultLayouts[seed%uint64(len(faultLayouts))])
		defer s.report()
		s.start()
		for i, round := range planFaults(seed, kinds, int(rounds)) {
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

	// redis is the server of every node that has not been led to a second one.
	redis *faultRedis
	// redisChanged is when a server last lost its data or its place.
	redisChanged time.Time
	cluster      *mqtttest.Cluster
	// members are the nodes that have not left for good.
	members []*faultNode

	account *faultAccount
	// untouched says that the cluster has settled, and that no fault has begun since.
	untouched bool
	// single says that the round began untouched, and has one fault.
	single bool
	// draining is the node that this round drains, if there is one.
	draining *faultNode
	// followUps are what the round's faults have left to do once the nodes are ready.
	followUps []func()

	load     *workload.Workload
	stopLoad func()

	diary []string
	runs  []faultRun
}

// A faultNode is a member, with the faults that are in force on it. Several may be.
type faultNode struct {
	*mqtttest.Server
	local bool
	// downs counts the faults that keep it from running.
	downs int
	// frozen is its process while that is paused.
	frozen *mqtttest.Process
	// oldFolder is a copy of its folder from an earlier round, if there is one.
	oldFolder string
	link      faultLink
}

func newFaultStage(t *testing.T, seed uint64, layout faultLayout) *faultStage {
	t.Helper()
	s := &faultStage{t: t, seed: seed, layout: layout, redis: &faultRedis{Server: redistest.Start(t)}, stopLoad: func() {}}
	flags := append(withShortLease(), mqtttest.WebFlag, "--log-level", "debug",
		"--backups", strconv.Itoa(layout.backups), "--expect-nodes", strconv.Itoa(layout.nodes))
	if layout.minCopies > 0 {
		flags = append(flags, "--min-copies", strconv.Itoa(layout.minCopies))
	}
	s.cluster = mqtttest.ServeCluster(t, s.redis.URL(), 0, flags...)
	pause, err := time.ParseDuration(cmp.Or(os.Getenv("HEIRMQ_TEST_PAUSE"), "20ms"))
	mqtttest.Check(t, err)
	// In local mode a clean publisher that goes on elsewhere overtakes what its dead node holds.
	s.load = workload.Options{
		Pause: pause, Patience: max(2*shortLease, 80*pause),
		CleanPublisher: layout.local == 0, NoTakeover: layout.local > 0, Refusals: true,
		Successor: true, Teams: true, API: s.cluster.APIs, Web: s.cluster.Webs,
	}.New(seed)
	return s
}

func (s *faultStage) start() {
	for range s.layout.nodes {
		s.launch(s.add())
	}
	for _, node := range s.members {
		s.expectEveryone(node)
	}
	s.awaitReady(s.members...)
	s.settle()
	ctx, cancel := context.WithTimeout(s.t.Context(), healingTime)
	defer cancel()
	s.load.Subscribe(ctx, s.cluster.Addresses()...)
	s.stopLoad = s.load.Roam(s.t.Context(), s.cluster.Addresses)
	s.awaitTraffic()
	for _, node := range s.members {
		node.oldFolder = s.copyFolder(node)
	}
}

// mostMembers leaves room for one node to join.
func (s *faultStage) mostMembers() int { return s.layout.nodes + 1 }

// expectEveryone keeps new and wiped nodes from founding a second cluster while the others are away.
func (s *faultStage) expectEveryone(node *faultNode) {
	node.AddFlags("--expect-nodes", strconv.Itoa(s.mostMembers()))
}

// add returns a new member that has not been started.
func (s *faultStage) add() *faultNode {
	index := len(s.cluster.Nodes)
	node := &faultNode{local: index < s.layout.local || s.layout.local == s.layout.nodes, link: faultLink{proxy: s.redis.Proxy()}}
	mode := api.ModeGlobal
	if node.local {
		mode = api.ModeLocal
	}
	node.Server = s.cluster.Add("--cluster", node.link.proxy.URL(), "--group", fmt.Sprint("group-", index%s.layout.groups), "--backup-mode", mode)
	if hang.Supported() == nil {
		node.Disk = hang.NewDisk(s.t)
	}
	s.members = append(s.members, node)
	return node
}

func (s *faultStage) launch(node *faultNode) {
	s.note("start %s", node.Name)
	s.cluster.Launch(node.Server)
	s.runs = append(s.runs, faultRun{node.Name, node.Process})
}

// A faultRepair ends a fault, whatever state the cluster is in, and waits for no node.
type faultRepair func()

// A faultStrike begins a fault. One that has several victims has a repair for each.
type faultStrike func(*faultStage, *rand.Rand) []faultRepair

var faultStrikes = map[faultKind]faultStrike{
	faultKill: (*faultStage).kill, faultStop: (*faultStage).stop, faultPause: (*faultStage).pause, faultHang: (*faultStage).hangDisk,
	faultWipe: (*faultStage).wipe, faultOldFolder: (*faultStage).setFolderBack, faultColdStart: (*faultStage).endAll,
	faultCut: (*faultStage).cut, faultLostReplies: (*faultStage).loseReplies,
	faultRedisKilled: (*faultStage).killRedis, faultRedisEmptied: (*faultStage).emptyRedis, faultRedisFull: (*faultStage).fillRedis,
	faultRedisFailover: (*faultStage).failOverRedis, faultRedisSplit: (*faultStage).splitRedis,
	faultJoin: (*faultStage).join, faultDrain: (*faultStage).drain,
}

// play strikes a round's blows, repairs them in any order, and only then waits for the cluster.
func (s *faultStage) play(round faultRound) {
	if !round.hasty {
		s.settle()
	}
	s.single = s.untouched && len(round.blows) == 1
	dice := rand.New(rand.NewPCG(round.seed, 0))
	var repairs []faultRepair
	repairOne := func() {
		i := dice.IntN(len(repairs))
		repairs[i]()
		repairs = slices.Delete(repairs, i, i+1)
	}
	for _, blow := range round.blows {
		repairs = append(repairs, faultStrikes[blow.kind](s, rand.New(rand.NewPCG(blow.seed, 0)))...)
		s.untouched = false
		s.pass(blow.lasts)
		if blow.thenRepair && len(repairs) > 0 {
			repairOne()
		}
	}
	for len(repairs) > 0 {
		if repairOne(); len(repairs) > 0 {
			s.pass(faultInterval(dice))
		}
	}
	s.heal()
}

// pass lets time go by, in which clients find each node as soon as it listens, ready or not.
func (s *faultStage) pass(duration time.Duration) {
	s.t.Helper()
	for end := time.Now().Add(duration); ; time.Sleep(min(time.Until(end), shortLease/40)) {
		for _, node := range s.members {
			if node.downs > 0 {
				continue
			}
			if node.Exited() {
				s.t.Fatalf("%s has ended by itself, with status %d", node.Name, node.Wait())
			}
			if node.HTTP == "" && s.cluster.Expose(node.Server) {
				s.note("%s listens at %s", node.Name, node.Address())
			}
		}
		if !time.Now().Before(end) {
			return
		}
	}
}

// choose picks any of the members that a fault can strike, or nil if there is none. A node that
// other faults have struck is as good as any.
func (s *faultStage) choose(dice *rand.Rand, fit func(*faultNode) bool) *faultNode {
	for _, i := range dice.Perm(len(s.members)) {
		if fit(s.members[i]) {
			return s.members[i]
		}
	}
	return nil
}

func (s *faultStage) chooseAny(dice *rand.Rand) *faultNode {
	return s.members[dice.IntN(len(s.members))]
}

func (s *faultStage) membersBut(left *faultNode) []*faultNode {
	return slices.DeleteFunc(slices.Clone(s.members), func(node *faultNode) bool { return node == left })
}

func heads(dice *rand.Rand) bool { return dice.IntN(2) == 0 }
