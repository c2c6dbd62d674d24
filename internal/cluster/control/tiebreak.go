package control

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// Two voters have no majority when one dies. But each of them has every committed entry, so
// either may go on alone, provided that not both do. The Redis server that the log has recorded
// chooses, once for each time that it is recorded.

// tieBreaker returns the round that this node may win, or zero. A later entry that changes it
// may have been committed, and the other node may be acting on that.
func (m *Machine) tieBreaker() (none metadata.TieBreaker) {
	state := m.state()
	if state == nil || !slices.Contains(state.Voters(), m.saved.ID) || state.TieBreaker.Server != m.discovery.roll.Server ||
		m.log.latest().TieBreaker != state.TieBreaker {
		return none
	}
	return state.TieBreaker
}

// claim returns the round that the node asks to win, if the other voter has fallen silent.
func (m *Machine) claim() (none metadata.TieBreaker) {
	round, d := m.tieBreaker(), &m.discovery
	if round == none || m.report.Leaving || m.now.Sub(d.steadySince) < electionTicks*m.TickInterval() {
		return none
	}
	for _, id := range m.state().Voters() {
		// One that has only just joined may not be in the last roll.
		other := m.listed(id)
		unlisted := other == nil && m.now.Sub(m.heardAt) < m.report.Settings.Lease/2
		if id != m.saved.ID && (unlisted || other != nil && !other.Left && other.Age < other.Lease/2) {
			return none
		}
	}
	return round
}

// breakTie goes on alone if the node has won.
func (m *Machine) breakTie() {
	roll := &m.discovery.roll
	if round := m.tieBreaker(); round.Round != 0 && roll.Round == round.Round && roll.Winner == m.saved.ID {
		state := m.log.latest().Clone()
		state.Cluster.Generation, state.Cluster.By = state.Cluster.Generation+1, m.saved.ID
		m.restartGroup(state)
	}
}
