package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

var (
	errFolderRemoved = errors.New("this data folder was removed from the cluster; start with an empty one")
	errClaimRejected = errors.New("this replica may no longer take over the shard")
)

// A joiner holds the state of a node's attempts to join the cluster.
type joiner struct {
	node    *Node
	request backplane.Request
	// waitingSince is when the name or the shard was first found held, on Redis's clock.
	waitingSince int64
	// version is that of the list of in-sync replicas on the node's disk.
	version  uint32
	awaiting bool
}

func newJoiner(n *Node) *joiner {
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
	return &joiner{node: n, request: request, version: version}
}

// join returns once the node has joined or is refused, or Redis fails.
func (j *joiner) join() error {
	n := j.node
	for {
		asked := time.Now()
		reply, err := n.redis.Members(n.ctx, j.request)
		if errors.Is(err, backplane.ErrUnfit) {
			return refusal(err)
		} else if err != nil {
			j.waitingSince = 0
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
		case backplane.ClaimRejected:
			return refusal(errClaimRejected)
		case backplane.TakenOver:
			if reply.Holder.Basis < j.version {
				return refusal(fmt.Errorf("node %s has taken over from a copy that may lack messages which this data folder has, "+
					"since Redis had lost recent changes; move the folder away, and start with an empty one", reply.Holder.Host.Name))
			}
			return refusal(ErrTakenOver)
		case backplane.NameReserved:
			return refusal(fmt.Errorf("node name %[1]s belongs to another data folder, which may hold messages; start on that folder, "+
				"take another name, or give it up with \"heirmq cluster remove %[1]s\" on a running node", reply.Holder.Name))
		case backplane.TooManyMembers:
			return refusal(fmt.Errorf("it has %d members, which is the limit; remove those that are down for good", backplane.MaxMembers))
		}
		if err := j.await(reply); err != nil {
			return err
		}
	}
}

// await is for a name or a shard that another incarnation holds. It waits a little for
// that one's lease to end, and refuses the join if the lease is being renewed.
func (j *joiner) await(reply backplane.Reply) error {
	n, holder := j.node, reply.Holder
	if reply.Outcome == backplane.TakeoverPending {
		if !j.awaiting {
			n.log.Info("waiting for a backup to take over this node's earlier sessions")
		}
		j.awaiting, j.waitingSince = true, 0
		return sleep(n.ctx, min(n.options.Lease/renewalsPerLease, maxPause/4))
	}
	if j.waitingSince == 0 {
		j.waitingSince = reply.Now
		n.log.Info("waiting for an earlier lease to end before joining the cluster", "holder", holder.Name)
	}
	// The margin is for a last renewal that was on its way when its sender died.
	if holder.Renewed > j.waitingSince+holder.Lease/renewalsPerLease {
		switch {
		case reply.Outcome == backplane.OtherFormat:
			return refusal(otherFormatError(holder))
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

func otherFormatError(holder backplane.Record) error {
	return fmt.Errorf("node %s uses this cluster's name with format %d, and this version of HeirMQ has format %d",
		holder.Name, holder.Format, backplane.Format)
}

// keepTrying retries until the node has joined, is refused or is closed.
func (j *joiner) keepTrying() (joined bool) {
	n := j.node
	for pauses := (backoff{}); pauses.wait(n.ctx) == nil; {
		switch err := j.joinLate(); {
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

// joinLate waits, once Redis is back, so that the running nodes can restore the table of
// members first. If Redis has come back empty, a new node that reached it before them
// would take itself for the whole cluster.
func (j *joiner) joinLate() error {
	if n := j.node; n.options.Claim.Epoch == 0 {
		look := backplane.Request{Action: backplane.Look, Self: j.request.Self}
		if _, err := n.redis.Members(n.ctx, look); err != nil && !errors.Is(err, backplane.ErrUnfit) {
			return err
		}
		if err := sleep(n.ctx, headStart(n.options.Lease)); err != nil {
			return err
		}
	}
	return j.join()
}

func headStart(lease time.Duration) time.Duration { return min(lease/2, time.Second) }

// admit applies a successful join: the node takes the incarnation number that Redis has
// given it, and its lease begins.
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
		n.cleaner.discard(staleKeys{Run: reply.Replaced.Run})
	}
	n.leaseEnds, n.created = asked.Add(n.options.Lease), reply.Created
	n.mux.open(n.self.Run)
	n.learn(reply, asked)
	n.mux.notifyMembers()
}
