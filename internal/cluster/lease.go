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
	errDeaf         = errors.New("this node has not been able to read its inbox in Redis for a whole lease")
	errForgetful    = errors.New("the table of members in Redis keeps going back")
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

// renew extends the lease only by a table that has all that the node knows. The
// next renewal is due sooner than planned if another member's lease ends by then.
func (n *Node) renew(planned time.Time) (next time.Time, err error) {
	// The others wait for a node that is live, so one that cannot hear them must
	// let its lease end. It only looks, to learn when that has happened.
	action := backplane.Renew
	if n.pipes.deaf() {
		action = backplane.Look
	}
	for try := range restoreTries {
		n.mutex.Lock()
		request, news := n.request(action, try > 0), n.news
		n.mutex.Unlock()
		if request.Self.State == string(Down) {
			return planned, nil
		}
		asked := time.Now()
		reply, err := n.redis.Members(n.ctx, request)
		if err != nil {
			return planned, err
		}
		if reply.Outcome == backplane.Foreign {
			return planned, foreignError(reply.Holder)
		}
		renewed, expulsion := n.settle(reply, asked, action)
		switch {
		case expulsion != nil:
			n.expel(expulsion)
			return planned, nil
		case action == backplane.Look:
			return planned, errDeaf
		case renewed:
			if news != n.newsTold { // which only this goroutine uses
				n.newsTold = news
				n.pipes.nudge()
			}
			return firstEnd(reply, planned), reply.Full
		}
	}
	return planned, errForgetful
}

// firstEnd is just after the first lease in a reply ends, but no later than limit.
func firstEnd(reply backplane.Reply, limit time.Time) time.Time {
	now := time.Now()
	for _, record := range reply.Members {
		if ends := now.Add(time.Duration(record.Ends+1-reply.Now) * time.Millisecond); live(record) && ends.After(now) && ends.Before(limit) {
			limit = ends
		}
	}
	return limit
}

// request needs the mutex.
func (n *Node) request(action backplane.Action, restore bool) backplane.Request {
	request := backplane.Request{Action: action, Self: n.self}
	if restore {
		request.Restore = slices.AppendSeq([]backplane.Record{n.self}, maps.Values(n.others))
	}
	own := &request.Self
	if own.State, own.Notice = string(n.wanted), encodeNotice(n.notice); n.entrusted.Version > own.Version {
		own.Backups, own.Version, own.Unsure = n.entrusted.Backups, n.entrusted.Version, false
	}
	return request
}

// settle takes in the reply to a renewal or a look.
func (n *Node) settle(reply backplane.Reply, asked time.Time, action backplane.Action) (renewed bool, expulsion error) {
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
		// Another node may have put the record back first.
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
	case backplane.Foreign:
		return foreignError(reply.Holder)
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
	case reply.Outcome == backplane.Awaited:
		return ErrTakingOver
	}
	return ErrUnknownNode
}
