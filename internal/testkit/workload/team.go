package workload

import (
	"fmt"
	"math/rand/v2"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// deathPauses is the longest that a mortal client stays dead, in units of [Options.Pause].
// That may or may not be enough for a hand-over.
const deathPauses = 30

func (w *Workload) addTeam(team Team) Team {
	w.teams = append(w.teams, team)
	return team
}

func (w *Workload) addMember(team Team, role string, random *rand.Rand, filters ...string) *subscriber {
	s := w.addSubscriber(team.Name+"-"+role, 2, random)
	s.team, s.filters = team, filters
	return s
}

// addSuccession adds a client that keeps dying and returning, and its successor. Both
// speak MQTT 5, in which a repeated message is marked with heir-redelivered.
func (w *Workload) addSuccession(name string, clean bool, random *rand.Rand) {
	team := w.addTeam(Team{Name: name, Bond: BySuccession, Scattered: clean && w.options.NoTakeover})
	spare := w.addMember(team, "spare", random, "$heir/standby", "load/#")
	worker := w.addMember(team, "worker", random, "$heir/successor/"+spare.id, "load/#")
	worker.mortal, worker.clean = true, clean
	for _, s := range []*subscriber{spare, worker} {
		s.version, s.qos = packet.V5, byte(1+random.IntN(2))
	}
}

// addGroup adds a shared subscription. One member is often away, and leaves its part to the others.
func (w *Workload) addGroup(random *rand.Rand) {
	team := w.addTeam(Team{Name: "group", Bond: ByGroup})
	for i := range 2 + random.IntN(2) {
		w.addMember(team, fmt.Sprint(i), random, "$share/group/load/#").mortal = i == 0
	}
}
