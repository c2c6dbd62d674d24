package control

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/controller"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// recoveryStep is how far a recovery raises the generation. It outranks any number of
// tie-breaks among the nodes that were given up.
const recoveryStep = 1 << 32

// electionLeases is for how many leases a majority may fail to elect a leader before a recovery is allowed.
const electionLeases = 10

// The reasons for which there is no recovery.
var (
	ErrHasMajority = errors.New("the cluster has a majority, and needs no recovery; give up a node that is gone with \"heirmq cluster remove\"")
	ErrOutOfTouch  = errors.New("this node cannot reach Redis, so it cannot tell which nodes are running")
)

// A Recovery is what would come of [Machine.Recover], as far as this node's log tells.
type Recovery struct {
	// Survivors are running, and would be the cluster. GivenUp are the others.
	Survivors, GivenUp []string
	// Behind names the nodes whose sessions would go on from a copy that may lack the latest
	// messages, and Lost those of which no copy is known.
	Behind, Lost []string
}

// PlanRecovery changes nothing.
func (m *Machine) PlanRecovery(now time.Time) (plan Recovery, err error) {
	switch m.now = now; {
	case !m.discovery.cleared || now.Sub(m.discovery.rolledAt) > m.report.Settings.Lease:
		return plan, ErrOutOfTouch
	case m.findLeader() != 0 || m.mayElect() || m.discovery.briefs > 0:
		return plan, ErrHasMajority
	}
	survivors := m.survivors()
	for _, name := range survivors {
		plan.Survivors = append(plan.Survivors, name)
	}
	slices.Sort(plan.Survivors)
	state := m.saved.State
	if state == nil { // This node has never been a member, and knows only what Redis lists.
		plan.GivenUp = m.remnantsWhere(func(other *Listed) bool { return !other.present() })
		if len(m.remnantsWhere((*Listed).present)) == 0 {
			plan.Lost = plan.GivenUp
		} else {
			plan.Behind = m.remnants()
		}
		return plan, nil
	}
	for _, n := range state.Nodes {
		if _, survives := survivors[n.ID]; !survives && !n.Gone {
			plan.GivenUp = append(plan.GivenUp, n.Name)
		}
	}
	for _, s := range controller.Recover(state, survivors).Shards {
		// Nodes that could make a majority without the survivors may have gone on after this log ends.
		if s.Phase == metadata.Down && len(s.Candidates()) == 0 {
			plan.Lost = append(plan.Lost, s.Name)
		} else if s.Phase == metadata.Down {
			plan.Behind = append(plan.Behind, s.Name)
		}
	}
	for _, names := range []*[]string{&plan.GivenUp, &plan.Behind, &plan.Lost} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	return plan, nil
}

// mayElect reports whether the running nodes can be expected to elect a leader. They cannot if
// they disagree about who votes, as when the folder of the only voter has been put back.
func (m *Machine) mayElect() bool {
	d := &m.discovery
	return m.hasMajority() && min(m.now.Sub(d.ledAt), m.now.Sub(d.steadySince)) < electionLeases*m.report.Settings.Lease
}

// hasMajority reports whether most voters are running.
func (m *Machine) hasMajority() bool {
	if m.state() == nil {
		return false
	}
	voters := m.state().Voters()
	return 2*len(slices.DeleteFunc(slices.Clone(voters), func(id metadata.NodeID) bool { return !m.isPresent(id) })) > len(voters)
}

// Recover asks the running node that knows most to make the running nodes the cluster.
// The request lapses after a lease.
func (m *Machine) Recover(now time.Time) (Recovery, error) {
	plan, err := m.PlanRecovery(now)
	if err == nil {
		d := &m.discovery
		d.order = RecoveryOrder{Generation: m.lastGeneration() + recoveryStep, Survivors: len(plan.Survivors)}
		d.recoverUntil, d.due = now.Add(m.report.Settings.Lease), true
	}
	return plan, err
}

// lastGeneration returns the highest that any node is known to have reached, running or not.
func (m *Machine) lastGeneration() uint64 {
	last := m.saved.Cluster.Generation
	for other := range m.others() {
		if m.isOurs(other) {
			last = max(last, other.Cluster.Generation)
		}
	}
	return last
}

func (m *Machine) survivors() map[metadata.NodeID]string {
	survivors := map[metadata.NodeID]string{m.saved.ID: m.report.Settings.Name}
	for other := range m.others() {
		// A member that has left for another cluster is not given up.
		if state := m.saved.State; other.present() && (m.isOurs(other) || state != nil && state.Node(other.ID) != nil) {
			survivors[other.ID] = other.Name
		}
	}
	return survivors
}

// recoverIfAsked carries out a recovery, if this node is the one to.
func (m *Machine) recoverIfAsked() {
	if !slices.ContainsFunc(m.discovery.roll.Nodes, func(l Listed) bool { return l.Recover.Generation != 0 }) {
		return
	}
	if m.findLeader() != 0 || m.mayElect() {
		m.discovery.recoverUntil = time.Time{}
		return
	}
	running := slices.DeleteFunc(slices.Clone(m.discovery.roll.Nodes), func(l Listed) bool { return !l.present() || !m.isOurs(&l) })
	var generation uint64
	for _, l := range running {
		if len(m.survivors()) >= l.Recover.Survivors {
			generation = max(generation, l.Recover.Generation)
		}
	}
	if generation <= m.lastGeneration() {
		return
	}
	// The state that has come furthest has all that any survivor has acted on.
	best := slices.MaxFunc(running, func(a, b Listed) int {
		return cmp.Or(cmp.Compare(a.StateGeneration, b.StateGeneration), cmp.Compare(a.StateIndex, b.StateIndex),
			cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex),
			cmp.Compare(min(a.Cluster.ID, 1), min(b.Cluster.ID, 1)), cmp.Compare(a.ID, b.ID))
	})
	if best.Run != m.run {
		return
	}
	m.discovery.recoverUntil = time.Time{}
	state := cmp.Or(m.log.latest(), m.saved.State)
	if state == nil { // No running node has ever been a member.
		m.foundNow()
		return
	}
	state = controller.Recover(state, m.survivors())
	state.Cluster.Generation, state.Cluster.By = generation, m.saved.ID
	m.restartGroup(state)
}
