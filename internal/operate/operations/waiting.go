package operations

import (
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/walk"
)

// measureQueues adds to a node's status all that waits on it: how much, how old, and where most of it is.
func (o *Operations) measureQueues(status *api.Status) {
	// A client's old sessions are counted with its newest, so they come first.
	old := make(map[string]backlog)
	walk.Table(o.broker, o.broker.Participants(), "", func(w *broker.Worker, _ string, c *broker.Subscriber) bool {
		if c.Local() != nil && c.Replaced() {
			old[c.ClientID] = old[c.ClientID].plus(measureSession(w, c.Local(), status))
		}
		return true
	})
	walk.Table(o.broker, o.broker.Clients(), "", func(w *broker.Worker, id string, c *broker.Subscriber) bool {
		if c.Local() != nil && c.DeadLettersOf == "" {
			rank(status, api.QueueOfClient, id, old[id].plus(measureSession(w, c.Local(), status)))
			delete(old, id)
		}
		return true
	})
	for id, stored := range old {
		rank(status, api.QueueOfClient, id, stored)
	}

	var client string
	var letters backlog
	walk.Table(o.broker, o.broker.DeadLetters(), "", func(_ *broker.Worker, _ string, c *broker.Session) bool {
		if c.DeadLettersOf != client {
			rank(status, api.QueueOfDeadLetters, client, letters)
			client, letters = c.DeadLettersOf, backlog{}
		}
		defer c.Guard().Unlock()
		letters = letters.plus(backlog{Messages: c.Queue.Len(), Bytes: c.Queue.Bytes()})
		status.DeadLetters += int64(c.Queue.Len())
		return true
	})
	rank(status, api.QueueOfDeadLetters, client, letters)

	o.broker.View(func(w *broker.Worker) {
		if o.peering != nil {
			for _, peer := range o.peering.Peers() {
				messages, bytes := peer.Backlog()
				rank(status, api.QueueForNode, peer.Member().Name, backlog{Messages: messages, Bytes: bytes})
			}
		}
		for i := range status.LargestQueues {
			q := &status.LargestQueues[i]
			q.Node, q.Remedy = o.hostName(w), remedies[q.Kind]
		}
	})
}

// measureSession counts a session's messages in the status, and returns those that take room on the disk.
func measureSession(w *broker.Worker, c *broker.Session, status *api.Status) (stored backlog) {
	defer c.Guard().Unlock()
	held := backlog{Messages: c.Queue.Len() + c.Window.Messages(), Bytes: c.Queue.Bytes() + c.Window.Bytes()}
	if held.Messages == 0 {
		return stored
	}
	status.Queued += int64(held.Messages)
	if since := c.WaitingSince(); since != 0 {
		oldest := &status.OldestWaiting.Offline
		if c.Online() || c.Participant() != nil && c.Participant().Heir() != nil {
			oldest = &status.OldestWaiting.Online
		}
		*oldest = max(*oldest, api.Duration(time.Duration(w.Now()-since).Round(time.Millisecond)))
	}
	if c.ExpirySeconds > 0 || c.Participant() != nil {
		return held
	}
	return stored
}

func rank(status *api.Status, kind api.QueueKind, name string, held backlog) {
	status.LargestQueues = api.KeepLargest(status.LargestQueues, api.LargeQueue{Kind: kind, Name: name, Messages: held.Messages, Bytes: held.Bytes})
}
