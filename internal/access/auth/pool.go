package auth

import (
	"container/list"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	// queuePlaces lets 16,384 clients behind one address reconnect at once. A job
	// takes one place, and another for each whole KiB that it holds.
	queuePlaces = 32_768
	placeBytes  = 1024
	// maxQueueWait is less than a client waits for its CONNACK, so that no work
	// is spent on one that has given up.
	maxQueueWait = 5 * time.Second
	// minRest is about the shortest sleep that the runtime keeps to.
	minRest = 2 * time.Millisecond
)

// A job is slow work. Exactly one of run and refuse is called.
type job struct {
	// source is who caused the job; a pool is fair between sources.
	source string
	bytes  int
	run    func()
	// refuse gets ServerBusy, or ServerUnavailable once the Policy is closed.
	refuse func(packet.Reason)
	queued time.Time
}

func (j *job) places() int { return 1 + j.bytes/placeBytes }

// A lane is the waiting jobs of one source, oldest first. It is never empty.
type lane struct {
	jobs   []*job
	places int
}

// A pool runs jobs on a few goroutines, which exist only while there is work.
//
// Sources take turns, and none may hold more places than remain free. So one
// source fills at most half of the queue, n sources n/(n+1) of it, and a
// newcomer finds room and waits for one job of each.
type pool struct {
	tasks      *tasks
	maxWorkers int
	// rests makes a worker sleep for as long as it has worked.
	rests bool

	mu      sync.Mutex
	lanes   map[string]*lane
	turns   list.List // of *lane
	free    int
	workers int
}

func newPool(tasks *tasks, maxWorkers int) *pool {
	return &pool{tasks: tasks, maxWorkers: maxWorkers, lanes: map[string]*lane{}, free: queuePlaces}
}

// submit never blocks. If it has to refuse the job at once, it does so inline.
func (p *pool) submit(j *job) {
	if reason := p.enqueue(j); reason != packet.Success {
		j.refuse(reason)
	}
}

func (p *pool) enqueue(j *job) packet.Reason {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.lanes[j.source]
	if own == nil {
		own = new(lane)
	}
	if own.places+j.places() > p.free {
		return packet.ServerBusy
	}
	if p.workers < p.maxWorkers {
		if !p.tasks.start(p.work) {
			return packet.ServerUnavailable
		}
		p.workers++
	}
	if len(own.jobs) == 0 {
		p.lanes[j.source] = own
		p.turns.PushBack(own)
	}
	j.queued = time.Now()
	own.jobs = append(own.jobs, j)
	own.places += j.places()
	p.free -= j.places()
	return packet.Success
}

// next takes a job, or with nil retires the calling worker.
func (p *pool) next() (j *job, stale bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	turn := p.turns.Front()
	if turn == nil {
		p.workers--
		return nil, false
	}
	own := turn.Value.(*lane)
	j, own.jobs[0] = own.jobs[0], nil
	own.jobs = own.jobs[1:]
	own.places -= j.places()
	p.free += j.places()

	stale = time.Since(j.queued) > maxQueueWait
	if len(own.jobs) == 0 {
		delete(p.lanes, j.source)
		p.turns.Remove(turn)
	} else if !stale { // a refusal costs nothing, so it does not use up the turn
		p.turns.MoveToBack(turn)
	}
	return j, stale
}

func (p *pool) work() {
	var worked time.Duration
	for {
		j, stale := p.next()
		switch {
		case j == nil:
			return
		case p.tasks.stopped():
			j.refuse(packet.ServerUnavailable)
		case stale:
			j.refuse(packet.ServerBusy)
		default:
			began := time.Now()
			j.run()
			if worked += time.Since(began); p.rests && worked >= minRest {
				p.tasks.sleep(worked)
				worked = 0
			}
		}
	}
}
