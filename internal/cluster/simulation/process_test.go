package simulation

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
)

// A process is one run of a node. This file has the loop that drives its control.Machine.
type process struct {
	*node
	machine *control.Machine
	// status is the last that was published.
	status control.Status
	broker

	// queued are the machine's events, which wait while it is saving.
	queued []func(now time.Time)
	saving bool
	// doomed makes the process die at its next save, just before or just after the write.
	doomed bool

	polling  bool
	nextPoll *control.Poll

	// held waits for the end of a pause, and stuck for the end of a hang.
	held, stuck []func()
	paused      bool
	// closing is set once the machine gets no more events. restarts says that a new run follows.
	closing, restarts, dead bool

	watch
}

func (n *node) newProcess() {
	p := &process{node: n}
	n.process = p
	p.openStores()
	config := control.Config{Report: p.report(), Expect: n.expect, Folder: strconv.Itoa(n.folders), Random: rand.New(rand.NewPCG(n.random.Uint64(), 0))}
	file, err := json.Marshal(n.disk.saved)
	if err = errors.Join(err, json.Unmarshal(file, &config.Saved)); err == nil {
		p.machine, err = control.New(n.clock(), config)
	}
	if err != nil {
		n.process = nil
		n.fail("%s cannot start: %v", n.name(), err)
	}
	p.basis = config.Saved.Writes
	p.tick()
	p.reviewRegularly()
}

// after schedules something that the process does.
func (p *process) after(delay time.Duration, do func()) {
	p.world.after(delay, func() {
		if p.paused {
			p.held = append(p.held, do)
		} else if !p.dead {
			do()
		}
	})
}

// resume ends a pause. The goroutines wake in any order.
func (p *process) resume() {
	for _, do := range p.held {
		p.after(p.latency(), do)
	}
	p.paused, p.held = false, nil
	p.after(p.latency(), p.work)
	p.wakePipes()
}

func (p *process) tick() {
	p.drive(func(now time.Time) { p.after(p.until(p.machine.Tick(now)), p.tick) })
}

// drive gives the machine an event, as soon as it is free.
func (p *process) drive(event func(now time.Time)) {
	p.queued = append(p.queued, event)
	p.work()
}

// work passes in the events that are waiting, one or several for each Flush.
func (p *process) work() {
	for len(p.queued) > 0 && !p.saving && !p.paused && !p.closing && !p.dead {
		batch := 1 + p.random.IntN(len(p.queued))
		for _, event := range p.queued[:batch] {
			event(p.clock())
		}
		p.queued = slices.Delete(p.queued, 0, batch)
		if out := p.machine.Flush(); out.Save == nil {
			p.act(out)
		} else {
			p.save(out)
		}
	}
}

func (p *process) save(out control.Output) {
	p.saving = true
	began := p.clock()
	p.write(everythingHangs, func() {
		if !p.doomed || p.chance(0.5) {
			p.store(out.Save)
		}
		if p.doomed {
			p.kill()
			return
		}
		p.saving = false
		p.machine.Wrote(p.clock().Sub(began))
		p.act(out)
		p.work()
	})
}

func (p *process) store(saved *control.Saved) {
	p.disk.saved = *saved
	p.observeState(saved.State)
}

// act does what must wait for the save.
func (p *process) act(out control.Output) {
	for i := range out.Send {
		p.observeMessage(&out.Send[i])
		p.send(&out.Send[i])
	}
	if out.Poll != nil {
		p.poll(out.Poll)
	}
	before := p.status
	p.status = p.machine.Status()
	p.observeStatus(&before)
	switch ended := p.status.Ended; {
	case ended != nil:
		p.note("%s ends its run: %v", p.name(), ended)
		if p.restarts = errors.Is(ended, control.ErrRestart) && (p.restarts || !p.leaving); errors.Is(ended, control.ErrRefused) {
			p.refusal = ended
		}
		p.close()
	case p.status.Left:
		p.close()
	case p.status.State != before.State || p.status.Admitted != before.Admitted:
		p.reviewSoon()
	}
}

// leased reports whether the node's lease holds, by its own clock.
func (p *process) leased() bool { return !p.closing && p.clock().Before(p.status.LeaseEnds) }

// stop ends the run cleanly.
func (p *process) stop() {
	if !p.leaving {
		p.note("%s is stopping", p.name())
		p.leaving = true
		p.sendReport()
		p.after(time.Second, p.close)
	}
}

func (p *process) close() {
	if p.closing {
		return
	}
	p.closing = true
	stores := p.halt()
	var finish func()
	finish = func() {
		if p.saving {
			p.write(storesHang, finish)
			return
		}
		for _, s := range stores {
			s.sync()
		}
		saved, poll := p.machine.Close(true)
		if p.store(saved); poll != nil && p.reaches() != nil {
			p.visit(p.server, poll)
		}
		if p.kill(); p.draining && p.status.Left {
			p.decommission()
		} else if p.restarts {
			p.world.after(p.between(time.Millisecond, p.lease/10), p.start)
		}
	}
	p.write(storesHang, finish)
}
