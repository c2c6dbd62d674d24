package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// maxQueued bounds the control messages that wait in each direction. Those that do not fit
// are sent again, like any that Redis loses.
const maxQueued = 1024

const (
	posting task = "sending to the control log"
	reading task = "reading the control log"
	polling task = "looking for the other nodes"
)

// A carrier takes an agent's messages and polls to Redis, and brings back the answers.
type carrier struct {
	agent  *Agent
	node   uint64
	redis  *backplane.Client
	health *health

	mutex            sync.Mutex
	letters          []backplane.Letter
	poll             *control.Poll
	lettered, polled Signal

	// These belong to the goroutine that polls. reached is set once Redis has answered. foreign
	// counts the renewals that it has seen by nodes of another format, the last at renewed.
	reached      bool
	foreign      int
	renewed      int64
	format1      format1
	beginReading sync.Once
}

func newCarrier(a *Agent, redis *backplane.Client) *carrier {
	return &carrier{
		agent: a, node: uint64(a.machine.ID()), redis: redis, health: newHealth(a.ctx, a.log, a.changed.Raise),
		lettered: NewSignal(), polled: NewSignal(),
	}
}

func (c *carrier) start() {
	a := c.agent
	a.workers.Go(func() { c.whenever(c.lettered, c.post) })
	a.workers.Go(func() { c.whenever(c.polled, c.visit) })
}

func (c *carrier) whenever(raised Signal, do func()) {
	for {
		select {
		case <-raised:
			do()
		case <-c.agent.ctx.Done():
			return
		}
	}
}

// send never blocks. A poll replaces one that is still waiting.
func (c *carrier) send(messages []control.Message, poll *control.Poll) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, message := range messages {
		data, _ := json.Marshal(message) // It has nothing that could fail.
		c.letters = append(c.letters, backplane.Letter{To: uint64(message.To), Data: string(data)})
	}
	if c.letters = c.letters[max(len(c.letters)-maxQueued, 0):]; len(messages) > 0 {
		c.lettered.Raise()
	}
	if poll != nil {
		c.poll = poll
		c.polled.Raise()
	}
}

func (c *carrier) post() {
	c.mutex.Lock()
	letters := c.letters
	c.letters = nil
	c.mutex.Unlock()
	if len(letters) > 0 {
		c.health.report(posting, c.redis.Post(c.agent.ctx, letters))
	}
}

// read passes on the node's messages until the agent stops. It begins only once the node has
// made sure that the inbox is not that of a running twin.
func (c *carrier) read() {
	a, inbox := c.agent, c.redis.ControlInbox(c.node)
	var block time.Duration
	for pauses := (backoff{}); a.ctx.Err() == nil; {
		entries, err := inbox.Read(a.ctx, maxReadEntries, block)
		if c.health.report(reading, err); err != nil {
			block = 0 // so that recovery shows at once
			_ = pauses.wait(a.ctx)
			continue
		}
		block, pauses = min(a.options.Lease/4, time.Second), backoff{}
		for _, entry := range entries {
			var message control.Message
			if json.Unmarshal([]byte(entry.Data), &message) == nil {
				a.post(a.ctx, func(now time.Time) { a.machine.Receive(now, message) })
			}
		}
	}
}

func (c *carrier) visit() {
	c.mutex.Lock()
	poll := c.poll
	c.poll = nil
	c.mutex.Unlock()
	if poll == nil {
		return
	}
	a := c.agent
	if poll.Presence != nil {
		c.beginReading.Do(func() {
			// What has come for earlier runs is of no use. If this fails, the machine ignores it.
			_ = c.redis.ControlInbox(c.node).Delete(a.ctx)
			a.workers.Go(c.read)
		})
	}
	table, err := c.redis.Visit(a.ctx, c.visitFor(poll))
	if err == nil && table.Foreign == nil {
		err = c.format1.migrate(c)
	}
	if errors.Is(err, backplane.ErrUnfit) && !c.reached {
		c.refuse(err)
		return
	}
	if c.health.report(polling, err); err != nil {
		return
	}
	if c.reached = true; table.Foreign != nil {
		c.meetForeign(table.Foreign)
		return
	}
	// A node that has nobody left to write to would never learn that it could again.
	if c.health.failing.Load() {
		c.send([]control.Message{{To: a.Status().ID}}, nil)
	}
	for _, id := range poll.Forget {
		_ = c.redis.ControlInbox(uint64(id)).Delete(a.ctx) // It is small, and nobody writes to it.
	}
	roll := rollOf(&table)
	a.post(a.ctx, func(now time.Time) { a.machine.Rolled(now, roll) })
}

func (c *carrier) visitFor(poll *control.Poll) backplane.Visit {
	options := &c.agent.options
	visit := backplane.Visit{Node: c.node, Name: options.Name, Lease: options.Lease.Milliseconds(), Server: poll.Claim.Server, Round: poll.Claim.Round}
	if poll.Presence != nil {
		data, _ := json.Marshal(poll.Presence) // It has nothing that could fail.
		visit.Presence = string(data)
	}
	if poll.Brief {
		visit.Known = &poll.Presence.Server
	}
	for _, id := range poll.Forget {
		visit.Forget = append(visit.Forget, fmt.Sprint(id))
	}
	return visit
}

func rollOf(table *backplane.Table) control.Roll {
	roll := control.Roll{Micros: table.Micros, Server: table.Server, Brief: table.Brief, Round: table.Round, Winner: metadata.NodeID(table.Winner)}
	for _, node := range table.Nodes {
		listed := control.Listed{Age: table.Age(node.Written)}
		if json.Unmarshal([]byte(node.Presence), &listed.Presence) == nil {
			roll.Nodes = append(roll.Nodes, listed)
		}
	}
	slices.SortFunc(roll.Nodes, func(a, b control.Listed) int { return cmp.Compare(a.ID, b.ID) })
	return roll
}

// meetForeign waits for the note of another format to expire, and refuses the node if it is
// being renewed. The margin is for a last renewal that was on its way when its sender died.
func (c *carrier) meetForeign(note *backplane.FormatNote) {
	if note.Renewed != c.renewed {
		c.foreign, c.renewed = c.foreign+1, note.Renewed
	}
	if c.foreign > 2 {
		c.refuse(fmt.Errorf("node %s uses this cluster's name with format %d, and this version of HeirMQ has format %d; "+
			"stop every node, and then start them all with the newer version", note.Name, note.Format, backplane.Format))
	}
}

func (c *carrier) refuse(reason error) {
	a := c.agent
	a.post(a.ctx, func(time.Time) { a.failure = cmp.Or(a.failure, refusal(reason)) })
}

// signOff tells Redis that the run has ended, if it answers at once, so that the next need not
// wait for this one's lease. The carrier's own connections are closed by now.
func (c *carrier) signOff(poll *control.Poll) {
	options := &c.agent.options
	if poll == nil || !c.reached {
		return
	}
	redis, err := backplane.Open(options.URL, options.Cluster, flushTime)
	if err != nil {
		return
	}
	defer redis.Close()
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	_, _ = redis.Visit(ctx, c.visitFor(poll))
}
