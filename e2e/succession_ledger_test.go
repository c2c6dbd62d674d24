package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A jobLedger follows every job of a random history, and checks each delivery
// against the promise. It relies on a connection being read to its end before
// any other that could get the same job.
type jobLedger struct {
	t    *testing.T
	jobs []*ledgerJob // by number
	// lastSeen is the highest job that each consumer has had of a queue.
	lastSeen map[ledgerTurn]int
	terms    map[ledgerClientTerm]ledgerTerm
	// released holds the terms that ended while their successor stayed connected.
	released map[ledgerClientTerm]bool
	// undeclared holds the connections that have gone without a declaration.
	undeclared map[int]bool
}

// A ledgerSession is one of a client's sessions, and so also a queue.
type ledgerSession struct {
	client     string
	generation int
}

// A ledgerTurn is one connection's time with a queue. Its own has term 0.
type ledgerTurn struct {
	queue, consumer ledgerSession
	connection      int
	term            uint64
}

// A ledgerClientTerm is a term of one client. Two nodes may give different clients the same number.
type ledgerClientTerm struct {
	client string
	term   uint64
}

type ledgerTerm struct{ queue, heir ledgerSession }

type ledgerJob struct {
	number int
	queue  ledgerSession
	qos    byte
	// accepted says that the broker has acknowledged the job, taken that a consumer has, and
	// settled that the broker is known to have read the consumer's acknowledgement.
	accepted, taken, settled bool
	// late marks a job that a former successor has given back after the next
	// consumer began, too late to keep its place.
	late     bool
	turns    []ledgerTurn
	packetID uint16
	// forgotten marks a job that a crashed broker may not know to have sent.
	forgotten bool
	unmarked  bool // its first delivery bore no mark
}

func (l *jobLedger) add(queue ledgerSession, qos byte) *ledgerJob {
	l.jobs = append(l.jobs, &ledgerJob{number: len(l.jobs), queue: queue, qos: qos})
	return l.jobs[len(l.jobs)-1]
}

func (l *jobLedger) delivered(m *mqtttest.Message, consumer ledgerSession, connection int) *ledgerJob {
	number, err := strconv.Atoi(m.Text())
	if err != nil || number >= len(l.jobs) || m.Topic != "jobs/"+l.jobs[number].queue.client || m.QoS != l.jobs[number].qos {
		l.t.Fatalf("%v was never published", m)
	}
	job := l.jobs[number]
	turn := ledgerTurn{queue: job.queue, consumer: consumer, connection: connection}
	turn.term, _ = strconv.ParseUint(m.User("heir-term"), 10, 64)
	l.checkTerm(m, turn)
	l.checkRepeat(m, job, turn)

	if last, begun := l.lastSeen[turn]; begun && number <= last && !job.late {
		l.t.Fatalf("job %d follows job %d in %+v", number, last, turn)
	}
	if turn.term != 0 || m.QoS < 2 || !m.Duplicate { // MQTT has these resent first, even before what a successor gave back
		l.lastSeen[turn] = max(l.lastSeen[turn], number)
	}
	job.turns, job.packetID = append(job.turns, turn), m.PacketID
	return job
}

func (l *jobLedger) checkTerm(m *mqtttest.Message, turn ledgerTurn) {
	if turn.consumer == turn.queue {
		if turn.term != 0 || m.User("heir-for") != "" {
			l.t.Fatalf("a client's own %v has %v", m, m.Properties.User)
		}
		return
	}
	if turn.term == 0 || m.User("heir-for") != turn.queue.client {
		l.t.Fatalf("%v has %v in %+v", m, m.Properties.User, turn)
	}
	key, term := ledgerClientTerm{turn.queue.client, turn.term}, ledgerTerm{turn.queue, turn.consumer}
	if known, used := l.terms[key]; used && known != term {
		l.t.Fatalf("term %d is both %+v and %+v", turn.term, known, term)
	}
	l.terms[key] = term
}

func (l *jobLedger) checkRepeat(m *mqtttest.Message, job *ledgerJob, turn ledgerTurn) {
	marked := m.User("heir-redelivered") == "true"
	if len(job.turns) == 0 {
		job.unmarked = !marked && !m.Duplicate
		return
	}
	before := job.turns[len(job.turns)-1]
	resent := m.Duplicate && before.consumer == turn.consumer && job.packetID == m.PacketID
	switch {
	case job.settled:
		l.t.Fatalf("job %d comes again in %+v, though it was acknowledged in %+v", job.number, turn, before)
	case !marked && !resent && !job.forgotten:
		l.t.Fatalf("job %d comes again unmarked in %+v, after %+v", job.number, turn, before)
	case turn.term != 0 && turn.term < before.term:
		l.t.Fatalf("job %d goes from %+v back to %+v", job.number, before, turn)
	}
	job.forgotten = false
	job.late = job.late || l.released[ledgerClientTerm{job.queue.client, before.term}] && !resent
}

// crashed allows for what the broker does not wait to store at QoS 1: an
// acknowledgement, and a delivery to a client that has named no successor.
func (l *jobLedger) crashed() {
	for _, job := range l.jobs {
		if job.qos == 1 && len(job.turns) > 0 {
			last := job.turns[len(job.turns)-1]
			job.settled, job.forgotten = false, last.term == 0 && l.undeclared[last.connection]
		}
	}
}

// owed lists the jobs that the broker has accepted and nobody has acknowledged.
func (l *jobLedger) owed() (owed []string) {
	for _, job := range l.jobs {
		if job.accepted && !job.taken {
			owed = append(owed, fmt.Sprintf("%+v", *job))
		}
	}
	return owed
}

// checkOneConsumerAtATime needs no clock: a queue is sent in order, so two
// consumers at once would show as first deliveries that go back to an earlier turn.
func (l *jobLedger) checkOneConsumerAtATime() {
	current, highestTerm, over := make(map[ledgerSession]ledgerTurn), make(map[ledgerSession]uint64), make(map[ledgerTurn]bool)
	for _, job := range l.jobs {
		if !job.unmarked {
			continue
		}
		turn, before := job.turns[0], current[job.queue]
		if over[turn] || turn.term != 0 && turn.term < highestTerm[job.queue] {
			l.t.Fatalf("job %d first goes out in %+v, after %+v had begun", job.number, turn, before)
		}
		over[before] = before != turn
		current[job.queue], highestTerm[job.queue] = turn, max(highestTerm[job.queue], turn.term)
	}
}
