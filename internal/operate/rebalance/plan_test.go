package rebalance

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

// A balancer chooses the node for one try of a client that was on another.
type balancer func(nodes []api.RebalanceNode, from int) int

func roundRobin() balancer {
	turn := 0
	return func(nodes []api.RebalanceNode, _ int) int { turn++; return turn % len(nodes) }
}

func atRandom() balancer {
	random := rand.New(rand.NewPCG(1, 2))
	return func(nodes []api.RebalanceNode, _ int) int { return random.IntN(len(nodes)) }
}

func leastConnections(nodes []api.RebalanceNode, _ int) (least int) {
	for i, node := range nodes {
		if node.Connections < nodes[least].Connections {
			least = i
		}
	}
	return least
}

func sticky(_ []api.RebalanceNode, from int) int { return from }

type world struct {
	connections []int
	// fixed are those of each node that may not be moved.
	fixed    int
	balancer balancer
	// delay is how long a client takes to come back.
	delay time.Duration
}

// run follows a plan to its end, and checks its rate on the way.
func (w world) run(t *testing.T, request api.RebalanceRequest) (report api.Rebalance, took time.Duration) {
	t.Helper()
	type absence struct {
		from  int
		due   time.Duration
		steer []bool
	}
	var nodes []api.RebalanceNode
	for _, count := range w.connections {
		nodes = append(nodes, api.RebalanceNode{Connections: count, Movable: max(count-w.fixed, 0)})
	}
	var absent []absence
	start := time.Unix(1000, 0)
	for plan := NewPlan(request, nodes, start); took < time.Hour; took += Tick {
		for ; len(absent) > 0 && absent[0].due <= took; absent = absent[1:] {
			refusals, to := make([]int, len(nodes)), w.balancer(nodes, absent[0].from)
			for ; absent[0].steer[to] && refusals[to] < 2; to = w.balancer(nodes, absent[0].from) {
				refusals[to]++
			}
			nodes[to].Connections++
		}
		step := plan.Next(nodes, start.Add(took))
		if step.State != api.RebalanceRunning {
			return plan.Report(step.State, nodes), took
		}
		if !slices.Contains(step.Steer, false) {
			t.Fatalf("every node of %+v turns clients away", nodes)
		}
		for i, count := range step.Close {
			node := &nodes[i]
			node.Connections, node.Movable, node.Closed = node.Connections-count, node.Movable-count, node.Closed+count
			absent = append(absent, slices.Repeat([]absence{{i, took + w.delay, step.Steer}}, count)...)
			if node.Movable < 0 {
				t.Fatalf("node %d closes more than it may", i)
			}
		}
		if _, closed := totals(nodes); float64(closed) > float64(request.Rate)*took.Seconds() {
			t.Fatalf("%d are closed after %v", closed, took)
		}
	}
	t.Fatalf("it does not end: %+v", nodes)
	return report, took
}

func TestPlanEndsAsItShould(t *testing.T) {
	const never = 24 * time.Hour
	joined := []int{4000, 4000, 4000, 0}
	for name, test := range map[string]struct {
		world
		state      string
		mostClosed int
	}{
		"least connections":   {world{joined, 0, leastConnections, 0}, api.RebalanceBalanced, 3000},
		"round robin":         {world{joined, 0, roundRobin(), 0}, api.RebalanceBalanced, 3000},
		"at random":           {world{joined, 0, atRandom(), 0}, api.RebalanceBalanced, 4500},
		"slow clients":        {world{joined, 0, leastConnections, 20 * time.Second}, api.RebalanceBalanced, 3000},
		"two new nodes":       {world{[]int{900, 600, 0, 0}, 0, roundRobin(), time.Second}, api.RebalanceBalanced, 800},
		"a few clients":       {world{[]int{4, 4, 4, 1}, 0, roundRobin(), time.Second}, api.RebalanceBalanced, 2},
		"one too many":        {world{[]int{5, 3, 3, 3}, 0, roundRobin(), time.Second}, api.RebalanceBalanced, 1},
		"within tolerance":    {world{[]int{1040, 1000, 960}, 0, sticky, 0}, api.RebalanceBalanced, 0},
		"one client":          {world{[]int{1, 0}, 0, sticky, 0}, api.RebalanceBalanced, 0},
		"no clients":          {world{[]int{0, 0}, 0, sticky, 0}, api.RebalanceBalanced, 0},
		"by hash":             {world{joined, 0, sticky, 0}, api.RebalanceStalled, 1000},
		"nobody comes back":   {world{joined, 0, sticky, never}, api.RebalanceStalled, 1000},
		"few may be moved":    {world{joined, 3900, roundRobin(), time.Second}, api.RebalanceExhausted, 300},
		"none may be moved":   {world{joined, 4000, roundRobin(), 0}, api.RebalanceExhausted, 0},
		"all have been tried": {world{[]int{10, 0}, 0, sticky, 0}, api.RebalanceExhausted, 10},
	} {
		t.Run(name, func(t *testing.T) {
			report, _ := test.run(t, api.DefaultRebalance())
			if report.State != test.state || report.Closed > test.mostClosed {
				t.Errorf("got %+v, want %s with at most %d closed", report, test.state, test.mostClosed)
			}
		})
	}
}

func TestPlanKeepsUpItsRate(t *testing.T) {
	for _, rate := range []int{1, 3, 100, 10_000} {
		request := api.DefaultRebalance()
		request.Rate, request.Tolerance = rate, 0
		report, took := world{connections: []int{20 * rate, 0}, balancer: leastConnections}.run(t, request)
		if report.Closed != 10*rate || took > 10*time.Second+2*Tick {
			t.Errorf("at %d a second, %d were closed in %v", rate, report.Closed, took)
		}
	}
}

func TestLateStepIsNoBurst(t *testing.T) {
	nodes, start := []api.RebalanceNode{{Connections: 5000, Movable: 5000}, {}}, time.Unix(1000, 0)
	step := NewPlan(api.DefaultRebalance(), nodes, start).Next(nodes, start.Add(5*time.Second))
	if step.Close[0] > 26 {
		t.Errorf("it closes %d at once", step.Close[0])
	}
}
