package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

var (
	errDeclaredDown = errors.New("the cluster has declared this node down")
	errInboxStalled = errors.New("this node has not been able to read its inbox in Redis for a whole lease")
	errTableLost    = errors.New("changes to the table of members keep getting lost in Redis")
)

// restoreTries bounds how often one renewal puts back what Redis has lost.
const restoreTries = 3

// keepLease renews until the node stops.
func (n *Node) keepLease() {
	interval := n.options.Lease / renewalsPerLease
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var pauses backoff
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-timer.C:
		case <-n.renewNow:
		}
		started := time.Now()
		next, err := n.renew(started.Add(interval))
		if n.health.report(n, err); err == nil || errors.Is(err, backplane.ErrFull) {
			pauses = backoff{}
			timer.Reset(time.Until(next))
		} else {
			timer.Reset(min(pauses.next(), interval))
		}
	}
}

// renew extends the lease. The renewal counts only if the table in Redis has all that this
// node knows; if Redis has lost something, renew restores that and tries again. It returns
// the time for the next renewal, which is earlier than planned if another member's lease
// ends before then.
func (n *Node) renew(planned time.Time) (next time.Time, err error) {
	// Other nodes wait for answers from every live node, so a node that cannot read its
	// inbox must let its lease expire. It only reads the table, to learn when it has been
	// declared down.
	action := backplane.Renew
	if n.mux.inboxStalled() {
		action = backplane.Look
	}
	for try := range restoreTries {
		n.mutex.Lock()
		request, noticeVersion := n.request(action, try > 0), n.noticeVersion
		n.mutex.Unlock()
		if request.Self.State == string(Down) {
			return planned, nil
		}
		asked := time.Now()
		reply, err := n.redis.Members(n.ctx, request)
		if err != nil {
			return planned, err
		}
		if reply.Outcome == backplane.OtherFormat {
			return planned, otherFormatError(reply.Holder)
		}
		renewed, expulsion := n.applyReply(reply, asked, action)
		switch {
		case expulsion != nil:
			n.expel(expulsion)
			return planned, nil
		case action == backplane.Look:
			return planned, errInboxStalled
		case renewed:
			if noticeVersion != n.noticeAnnounced { // which only this goroutine uses
				n.noticeAnnounced = noticeVersion
				n.mux.notifyMembers()
			}
			return firstExpiry(reply, planned), reply.Full
		}
	}
	return planned, errTableLost
}

// firstExpiry returns the time just after the first lease in a reply expires, or limit if
// that is earlier.
func firstExpiry(reply backplane.Reply, limit time.Time) time.Time {
	now := time.Now()
	for _, record := range reply.Members {
		if ends := now.Add(time.Duration(record.Ends+1-reply.Now) * time.Millisecond); live(record) && ends.After(now) && ends.Before(limit) {
			limit = ends
		}
	}
	return limit
}

// request builds a request with the node's current record. With restore, it also carries
// every record that the node knows. It needs the mutex.
func (n *Node) request(action backplane.Action, restore bool) backplane.Request {
	request := backplane.Request{Action: action, Self: n.self}
	if restore {
		request.Restore = slices.AppendSeq([]backplane.Record{n.self}, maps.Values(n.others))
	}
	own := &request.Self
	if own.State, own.Notice = string(n.wanted), encodeNotice(n.notice); n.inSync.Version > own.Version {
		own.Backups, own.Version, own.Unsure = n.inSync.Backups, n.inSync.Version, false
	}
	return request
}

// applyReply applies the reply to a renewal or a look. It returns an error if the cluster
// has declared this incarnation down.
func (n *Node) applyReply(reply backplane.Reply, asked time.Time, action backplane.Action) (renewed bool, expulsion error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.wanted == Down || n.ctx.Err() != nil {
		return true, nil
	}
	for _, record := range reply.Members {
		if record.Shard != n.self.Shard {
			continue
		}
		merged, _ := record.Merge(n.self)
		switch {
		case State(merged.State) == Removed:
			n.self.State = string(Removed)
			return false, fmt.Errorf("%w, and removed it", errDeclaredDown)
		case merged.Run != n.self.Run || !live(merged):
			return false, errDeclaredDown
		}
		n.self = merged
	}
	n.lost = n.lost || reply.Outcome == backplane.Lost
	if reply.Created != "" && reply.Created != n.created {
		// Redis has lost the table. The outcome does not say so if another node has already
		// restored this node's record.
		n.lost, n.created = true, reply.Created
	}
	behind := n.merge(reply)
	if renewed = action == backplane.Renew && reply.Outcome == backplane.Done && !behind; renewed {
		if n.lost || time.Now().After(n.leaseEnds) {
			n.lapses++
		}
		if n.lost {
			n.roster.checkNow.raise()
		}
		n.leaseEnds, n.lost = asked.Add(n.options.Lease), false
	}
	n.announce(reply, asked)
	return renewed, nil
}

func (n *Node) expel(reason error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.expelled = reason
	n.end(reason)
}

// Remove takes a member that is down out of the cluster for good. It fails with
// ErrUnknownNode, ErrNodeLive, ErrTakingOver, or what is wrong with Redis.
func (n *Node) Remove(ctx context.Context, name string) error {
	if n.ctx.Err() != nil {
		return context.Cause(n.ctx)
	}
	if n.View().Self.Incarnation == 0 {
		return errors.New("this node has not joined the cluster yet")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*commandTimeout(n.options.Lease))
	defer cancel()
	n.mutex.Lock()
	request := n.request(backplane.Remove, true)
	n.mutex.Unlock()
	request.Name = name

	var reply backplane.Reply
	tries := 0
	err := n.retry(ctx, func() (err error) {
		tries++
		reply, err = n.redis.Members(ctx, request)
		return err
	})
	if err != nil {
		return err
	}
	switch reply.Outcome {
	case backplane.OtherFormat:
		return otherFormatError(reply.Holder)
	case backplane.Expelled:
		return errDeclaredDown
	}
	// An earlier try may have removed it, and lost its reply.
	done := reply.Outcome == backplane.Done || reply.Outcome == backplane.Removed && tries > 1
	reply.Changed = reply.Changed || done
	n.mutex.Lock()
	n.learn(reply, time.Time{})
	n.mutex.Unlock()
	switch {
	case done:
		return nil
	case reply.Outcome == backplane.Live:
		return ErrNodeLive
	case reply.Outcome == backplane.TakeoverPending:
		return ErrTakingOver
	}
	return ErrUnknownNode
}
