package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

var (
	errFolderRemoved = errors.New("this data folder was removed from the cluster; start with an empty one")
	errOutbid        = errors.New("the shard is no longer this copy's to take over")
)

// An applicant takes a node through its join.
type applicant struct {
	node    *Node
	request backplane.Request
	// waitingSince is when the name or the shard was first found held, on Redis's clock.
	waitingSince int64
	// version is that of the list of backups on the node's disk.
	version  uint32
	awaiting bool
}

func newApplicant(n *Node) *applicant {
	request := backplane.Request{Action: backplane.Join, Self: n.self}
	request.Self.Notice = encodeNotice(n.notice)
	var version uint32
	for _, member := range n.options.Known {
		if member.Shard == n.self.Shard {
			if request.Self.Incarnation, version = member.Incarnation, member.Version; version == 0 {
				continue
			}
		}
		if member.State != Removed {
			member.State = Down
		}
		request.Known = append(request.Known, backplane.Record{
			Run: member.run(), Name: member.Name, Group: member.Group, Address: member.Address,
			State: string(member.State), Volatile: member.Volatile, Replicas: member.Replicas,
		})
	}
	return &applicant{node: n, request: request, version: version}
}

// join returns once the node has joined or is refused, or Redis fails.
func (a *applicant) join() error {
	n := a.node
	for {
		asked := time.Now()
		reply, err := n.redis.Members(n.ctx, a.request)
		if errors.Is(err, backplane.ErrUnfit) {
			return refusal(err)
		} else if err != nil {
			a.waitingSince = 0
			return err
		}
		switch reply.Outcome {
		case backplane.Done:
			n.admit(reply, asked)
			return nil
		case backplane.Removed:
			if reply.Holder.Retired {
				return refusal(ErrTakenOver)
			}
			return refusal(errFolderRemoved)
		case backplane.Outbid:
			return refusal(errOutbid)
		case backplane.Inherited:
			if reply.Holder.Basis < a.version {
				return refusal(fmt.Errorf("node %s has taken over from a copy that may lack messages which this data folder has, "+
					"since Redis had gone back; move the folder away, and start with an empty one", reply.Holder.Host.Name))
			}
			return refusal(ErrTakenOver)
		case backplane.NameReserved:
			return refusal(fmt.Errorf("node name %[1]s belongs to another data folder, which may hold messages; start on that folder, "+
				"take another name, or give it up with \"heirmq cluster remove %[1]s\" on a running node", reply.Holder.Name))
		case backplane.Crowded:
			return refusal(fmt.Errorf("it has %d members, which is the limit; remove those that are down for good", backplane.MaxMembers))
		}
		if err := a.await(reply); err != nil {
			return err
		}
	}
}

// await waits a little for the holder's lease to end, or refuses if it is renewed.
func (a *applicant) await(reply backplane.Reply) error {
	n, holder := a.node, reply.Holder
	if reply.Outcome == backplane.Awaited {
		if !a.awaiting {
			n.log.Info("waiting for a backup to take over this node's earlier sessions")
		}
		a.awaiting, a.waitingSince = true, 0
		return sleep(n.ctx, min(n.options.Lease/renewalsPerLease, maxPause/4))
	}
	if a.waitingSince == 0 {
		a.waitingSince = reply.Now
		n.log.Info("waiting for an earlier lease to end before joining the cluster", "holder", holder.Name)
	}
	// The margin is for a last renewal that was on its way when its sender died.
	if holder.Renewed > a.waitingSince+holder.Lease/renewalsPerLease {
		switch {
		case reply.Outcome == backplane.Foreign:
			return refusal(foreignError(holder))
		case holder.Shard == n.options.Shard:
			return refusal(fmt.Errorf("the data folder is a copy of the one that node %s is running on", holder.Name))
		default:
			return refusal(fmt.Errorf("node name %s is in use", holder.Name))
		}
	}
	pause := min(n.options.Lease/renewalsPerLease, maxPause)
	if left := time.Duration(holder.Renewed+holder.Lease+1-reply.Now) * time.Millisecond; left > 0 {
		pause = min(pause, left)
	}
	return sleep(n.ctx, pause)
}

func foreignError(holder backplane.Record) error {
	return fmt.Errorf("node %s uses this cluster's name with format %d, and this version of HeirMQ has format %d",
		holder.Name, holder.Format, backplane.Format)
}

// persist tries until the node has joined, is refused or is closed.
func (a *applicant) persist() (joined bool) {
	n := a.node
	for pauses := (backoff{}); pauses.wait(n.ctx) == nil; {
		switch err := a.joinLate(); {
		case err == nil:
			return true
		case errors.Is(err, ErrRefused):
			n.expel(err)
		default:
			n.health.report(n, err)
		}
	}
	return false
}

// joinLate gives the running nodes a head start, once Redis is back. If it has come
// back empty, a node that was first would take itself for the whole cluster.
func (a *applicant) joinLate() error {
	if n := a.node; n.options.Claim.Epoch == 0 {
		look := backplane.Request{Action: backplane.Look, Self: a.request.Self}
		if _, err := n.redis.Members(n.ctx, look); err != nil && !errors.Is(err, backplane.ErrUnfit) {
			return err
		}
		if err := sleep(n.ctx, headStart(n.options.Lease)); err != nil {
			return err
		}
	}
	return a.join()
}

func headStart(lease time.Duration) time.Duration { return min(lease/2, time.Second) }

// admit makes the node the incarnation that its join gave it.
func (n *Node) admit(reply backplane.Reply, asked time.Time) {
	n.health.report(n, reply.Full)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	for _, record := range reply.Members {
		if record.Shard == n.self.Shard {
			n.self = record
		}
	}
	if reply.Replaced.Incarnation != 0 {
		n.janitor.discard(litter{Run: reply.Replaced.Run})
	}
	n.leaseEnds, n.created = asked.Add(n.options.Lease), reply.Created
	n.pipes.open(n.self.Run)
	n.learn(reply, asked)
	n.pipes.nudge()
}
