//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// healingTime bounds each wait, with room for a busy machine. Only a failing test uses it up.
const healingTime = time.Minute

// heal expects a cluster whose faults are all repaired to serve everybody again. It gets an
// operator's help only if a majority may be gone for good.
func (s *faultStage) heal() {
	s.note("all is repaired")
	staying := s.membersBut(s.draining)
	if s.account.mayNeedRecovery() {
		s.recoverIfStuck(staying)
	}
	s.awaitReady(staying...)
	for len(s.followUps) > 0 { // One may add another.
		next := s.followUps[0]
		s.followUps = s.followUps[1:]
		next()
	}
	s.draining = nil
	s.awaitReady(s.members...)
	s.awaitTraffic()
}

// recoverIfStuck runs "cluster recover" on a node that has kept its disk, unless the nodes get
// ready by themselves.
func (s *faultStage) recoverIfStuck(nodes []*faultNode) {
	for end := time.Now().Add(4 * shortLease); s.unready(nodes) != nil && time.Now().Before(end); {
		s.pass(shortLease / 40)
	}
	survivor := s.members[slices.IndexFunc(s.members, func(node *faultNode) bool { return !s.account.lost[node.Name] })]
	s.await("the cluster to be recovered", func() error {
		if s.unready(nodes) == nil {
			return nil
		}
		return s.operate(survivor, "recover", "--yes")
	})
	for _, node := range s.members { // A node that was given up cannot rejoin with its old state.
		node.oldFolder = ""
	}
}

// operate runs one of the "heirmq cluster" commands.
func (s *faultStage) operate(through *faultNode, args ...string) error {
	if through.HTTP == "" {
		return fmt.Errorf("%s is not listening", through.Name)
	}
	s.note("run cluster %v on %s", args, through.Name)
	command := mqtttest.RunCommand(s.t, mqtttest.Command(s.t, slices.Concat([]string{"cluster"}, args, []string{"--server", through.HTTP, "--timeout", "10s"})...))
	if command.Wait() == 0 {
		return nil
	}
	refusal := errors.New(command.Stderr.String())
	s.note("it has failed: %v", refusal)
	s.pass(shortLease / 4)
	return refusal
}

// unready says why one of the nodes is not ready, or returns nil.
func (s *faultStage) unready(nodes []*faultNode) error {
	for _, node := range nodes {
		if node.HTTP == "" {
			return fmt.Errorf("%s is not listening", node.Name)
		}
		if status, reason := node.Request(http.MethodGet, "/readyz", ""); status != http.StatusOK {
			return fmt.Errorf("%s answers %d %s", node.Name, status, reason)
		}
	}
	return nil
}

func (s *faultStage) awaitReady(nodes ...*faultNode) {
	s.t.Helper()
	s.await("the nodes to be ready", func() error { return s.unready(nodes) })
}

// settle waits until every copy is in place. Only then do the disks that were lost stop counting.
func (s *faultStage) settle() {
	s.t.Helper()
	s.await("the cluster to settle", func() error { return errors.Join(s.unready(s.members), s.cluster.Unsettled()) })
	s.account, s.untouched = newFaultAccount(len(s.members), s.layout.minCopies), true
	// The API does not show whether the nodes have recorded a new server yet.
	s.account.redisChanged = time.Since(s.redisChanged) < 3*shortLease
}

// awaitTraffic waits until every client is served.
func (s *faultStage) awaitTraffic() {
	s.t.Helper()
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
	s.pass(0)
	for err := condition(); err != nil; err = condition() {
		if s.pass(shortLease / 40); time.Now().After(deadline) {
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
	s.settle()
	s.await("the nodes to pass everything on", func() error {
		var shown api.Cluster
		_, answer := s.members[0].Request(http.MethodGet, "/api/v1/cluster", "")
		mqtttest.Check(s.t, json.Unmarshal([]byte(answer), &shown))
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
