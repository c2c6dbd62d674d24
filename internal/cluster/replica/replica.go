package replica

import (
	"context"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// reopenPause is how long a replica that has failed stays closed, so that another replica
// gets the chance to take over.
const reopenPause = 30 * time.Second

var (
	errFenced   = errors.New("the shard has been declared down, or is being taken over")
	errNoCopy   = errors.New("its copy is gone")
	errDiskFull = errors.New("its disk is full")
)

// A replica is a host's state for one other shard: the copy of its data, if there is one,
// and which of its incarnations may still append.
type replica struct {
	host *Host

	// mu is held during disk I/O. That delays nobody needlessly, since everyone who takes it
	// needs the copy.
	mu sync.Mutex
	// label names the replica's folder, and has no Name if there is none. copy is nil while
	// the folder is not open.
	label    store.Label
	copy     *store.Copy
	reopenAt time.Time
	// sender is the latest incarnation that has sent a request, and lastAppendAt is when.
	sender       uint64
	lastAppendAt time.Time
	// ended is the latest incarnation that is known to be down, and endedAt is when this
	// host learned that. Its appends are refused. promoted is set while the replica is
	// running as the shard.
	ended    uint64
	endedAt  time.Time
	promoted bool
	// promotedFrom is what the host announced of this replica when it began to take over,
	// and goes on announcing during the takeover. If the announcement disappeared, the host
	// of the next best replica would try to take over too, and promoting that replica would
	// spoil it as a backup.
	promotedFrom cluster.HostedReplica
}

// serve answers one incarnation's requests until its stream ends.
func (h *Host) serve(ctx context.Context, sender cluster.Member) {
	conn := h.node.ReplicationFrom(sender)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for decoder, encoder := gob.NewDecoder(conn), gob.NewEncoder(conn); ; {
		var request appendRequest
		if decoder.Decode(&request) != nil || encoder.Encode(h.replicaOf(sender.Shard).handleAppend(sender.Incarnation, &request)) != nil {
			return
		}
	}
}

// handleAppend stores what a request carries, unless the incarnation that sent it is
// fenced.
func (r *replica) handleAppend(incarnation uint64, request *appendRequest) appendResponse {
	r.mu.Lock()
	defer r.mu.Unlock()
	response := appendResponse{Attempt: request.Attempt}
	if r.promoted || incarnation <= r.ended || incarnation < r.sender {
		response.Fault = errFenced.Error()
		return response
	}
	before, _ := r.announcement()
	r.sender, r.lastAppendAt = incarnation, time.Now()
	if err := r.store(request); err != nil {
		// It is safe to discard the replica: the sender is alive, and has all its data.
		response.Fault = err.Error()
		r.discard()
	} else if r.copy != nil {
		response.Copy, response.Head, response.Whole = r.label.Name, r.copy.Log().Head(), r.copy.Whole()
	}
	if after, _ := r.announcement(); after != before {
		r.host.wake.raise()
	}
	return response
}

func (r *replica) store(request *appendRequest) (err error) {
	if request.Begin != nil {
		r.discard()
		r.label.Name = rand.Text()
		r.copy, err = store.NewCopy(r.host.folder.Options(r.label), r.label.Shard, *request.Begin)
	}
	switch {
	case err != nil || request.Changes == nil && request.Stretch == nil:
		return err
	case r.copy == nil:
		return errNoCopy
	case r.copy.Full():
		return errDiskFull
	}
	if err = r.copy.Apply(request.Changes); err == nil && request.Stretch != nil {
		err = r.copy.Fill(*request.Stretch)
	}
	r.copy.Log().Trim(request.Floor)
	return err
}

// announcement returns what the node's notice says of this replica, and false if there is
// no complete replica to announce.
func (r *replica) announcement() (announcement cluster.HostedReplica, whole bool) {
	if r.promoted || r.copy == nil || !r.copy.Whole() {
		return r.promotedFrom, r.promoted
	}
	if announcement.Copy = r.label.Name; r.ended >= r.sender {
		announcement.After, announcement.Position = r.ended, r.copy.Log().Head().Position
	}
	return announcement, true
}

// review compares the replica with the latest view of its shard, and then discards it,
// fences the sender or takes over, as needed.
func (r *replica) review(ctx context.Context, view *cluster.View) {
	h := r.host
	shard, known := view.Member(r.label.Shard)
	if r.promoted || h.joinedAt.IsZero() {
		return
	}
	if r.copy == nil && r.label.Name != "" && time.Now().After(r.reopenAt) {
		r.reopen()
	}
	if r.copy != nil {
		if err := r.copy.Tidy(); err != nil {
			r.setAside(err)
		}
	}
	listed := lists(shard.Backups, r.label.Name)
	switch {
	case !known: // Redis may yet be told of it.
	case shard.State == cluster.Removed:
		r.discard()
		r.ended = shard.Incarnation
		if time.Since(r.lastAppendAt) > minAnswerTimeout { // Its last requests have been read.
			h.mu.Lock()
			delete(h.replicas, r.label.Shard)
			h.mu.Unlock()
		}
	case shard.Live():
		// Discard a replica that the plan does not want, but only after a lease without
		// appends. The sender may have seen a newer plan than this node has.
		plan, planned := view.Plan[shard.Shard]
		if planned && !listed && !slices.Contains(plan, view.Self.Shard) && time.Since(r.lastAppendAt) > h.Lease {
			r.discard()
		}
	case r.ended < shard.Incarnation:
		r.ended, r.endedAt = shard.Incarnation, time.Now()
	case listed && r.copy != nil && r.shouldTakeOver(view, shard):
		r.takeOver(ctx, view, shard)
	}
}

// storedMember reads the shard's own membership record from the replica.
func (r *replica) storedMember() (shard cluster.Member) {
	if r.copy == nil || !r.copy.Whole() {
		return shard
	}
	row, err := r.copy.Row(store.TableCluster, MemberKey(r.label.Shard))
	if row != nil {
		err = json.Unmarshal(row, &shard)
	}
	if err != nil {
		r.setAside(err)
	}
	return shard
}

func (r *replica) reopen() {
	var err error
	if r.copy, err = store.OpenCopy(r.host.folder.Options(r.label)); err != nil {
		r.setAside(err)
	}
}

// setAside stops offering a copy that has failed, but keeps its files.
func (r *replica) setAside(cause error) {
	r.host.Log.Error("a copy of another node's data cannot be used", "cause", cause)
	r.close()
	r.reopenAt = time.Now().Add(reopenPause)
}

func (r *replica) close() {
	if r.copy != nil {
		_ = r.copy.Close() // The store has logged its failure.
		r.copy = nil
	}
}

func (r *replica) discard() {
	if r.close(); r.label.Name == "" {
		return
	}
	if err := r.host.folder.Remove(r.label); err != nil {
		r.host.Log.Error("a copy of another node's data cannot be deleted", "cause", err)
	}
	r.label.Name = ""
}
