package replica

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// stretchBytes is the smallest size that is asked for as one part of a snapshot.
	stretchBytes = 1 << 20
	// The pause after a failed attempt doubles from the first to the last of these.
	firstRetryPause = 250 * time.Millisecond
	lastRetryPause  = 30 * time.Second
)

type phase byte

const (
	idle phase = iota
	// probing waits to hear what the host has.
	probing
	// snapshotting sends a snapshot, and the commits that are made meanwhile.
	snapshotting
	// replicating sends commits to a complete replica.
	replicating
)

// A replicationStream is a sender's state for one replica host. One goroutine writes its
// requests, and another reads the responses. The sender's mutex guards its fields.
type replicationStream struct {
	sender     *Sender
	host       cluster.Member
	disconnect context.CancelFunc
	wake       signal

	attempt uint64
	phase   phase
	copy    string
	// opening, if set, is the request to send before any more commits: the probe, or the one
	// that begins a snapshot.
	opening *appendRequest
	// sent is the head after the last commit that was sent, and stored is the position that
	// the host has acknowledged.
	sent   store.Head
	stored uint64
	// unanswered counts the attempt's requests that have no response yet.
	unanswered int
	heardAt    time.Time
	snapshot   snapshot

	retryAt time.Time
	pause   time.Duration
}

// A snapshot tracks the sending of a new replica's contents, one stretch of keys at a
// time.
type snapshot struct {
	next []byte
	done bool
	// due is how many responses are still to come, up to the one for the latest stretch.
	// grown is the size of the commits that have been sent with that stretch and since.
	due, grown int
}

// streamTo returns the stream to a host, and opens it if there is none. It needs the
// mutex.
func (s *Sender) streamTo(ctx context.Context, host cluster.Member) *replicationStream {
	if rs := s.streams[host.Shard]; rs != nil {
		return rs
	}
	rs, conn := &replicationStream{sender: s, host: host, wake: make(signal, 1)}, s.node.ReplicationTo(host)
	ctx, rs.disconnect = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s.streams[host.Shard] = rs
	s.workers.Go(func() { rs.write(ctx, conn) })
	s.workers.Go(func() { rs.read(conn) })
	return rs
}

func (rs *replicationStream) sending() bool {
	return rs.phase == snapshotting || rs.phase == replicating
}

// caughtUp reports whether the replica has every commit that Confirm has returned for.
func (rs *replicationStream) caughtUp() bool {
	return rs.sender.isInSync(rs.copy) || rs.phase == replicating && rs.stored >= rs.sender.confirmed
}

func (rs *replicationStream) start() {
	rs.stop()
	rs.phase, rs.opening, rs.heardAt = probing, new(appendRequest), time.Now()
	rs.wake.raise()
}

func (rs *replicationStream) stop() {
	rs.attempt++
	rs.phase, rs.copy, rs.opening, rs.unanswered, rs.snapshot = idle, "", nil, 0, snapshot{}
}

func (rs *replicationStream) fail(cause error) {
	rs.stop()
	rs.pause = min(max(2*rs.pause, firstRetryPause), lastRetryPause)
	rs.retryAt = time.Now().Add(rs.pause)
	s := rs.sender
	s.workers.Go(func() {
		s.log.Warn("a backup has failed, and will be made again", "node", rs.host.Name, "cause", cause)
	})
	s.reconciling.raise()
}

// write sends requests until the connection ends, which happens only when this incarnation
// or the host's does.
func (rs *replicationStream) write(ctx context.Context, conn io.Writer) {
	for encoder := gob.NewEncoder(conn); ; {
		request, grown, err := rs.nextRequest()
		switch {
		case err != nil:
			rs.sender.mu.Lock()
			rs.fail(err)
			rs.sender.mu.Unlock()
		case request != nil:
			if encoder.Encode(request) != nil {
				return
			}
		default:
			select {
			case <-ctx.Done():
				return
			case <-rs.wake:
			case <-grown:
			}
		}
	}
}

// nextRequest returns the request to send. If there is none, it may return a channel that
// is closed at the next commit.
func (rs *replicationStream) nextRequest() (request *appendRequest, grown <-chan struct{}, err error) {
	s := rs.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if request, rs.opening = rs.opening, nil; request == nil && rs.sending() {
		request = new(appendRequest)
		if attempt, at := rs.attempt, rs.snapshot; rs.phase == snapshotting && !at.done && at.due == 0 {
			// Read twice as much as was committed since the last stretch. Otherwise the snapshot
			// might never reach the end of a queue that keeps growing.
			s.mu.Unlock()
			stretch, err := s.source.ReadStretch(at.next, stretchBytes+2*at.grown)
			if s.mu.Lock(); err != nil || rs.attempt != attempt {
				return nil, nil, err
			}
			request.Stretch = &stretch
		}
		if grown = rs.addChanges(request); request.Changes == nil && request.Stretch == nil {
			return nil, grown, nil
		}
	}
	if request != nil {
		request.Attempt, request.Floor = rs.attempt, s.floor
		if rs.unanswered++; rs.unanswered == 1 {
			rs.heardAt = time.Now()
		}
	}
	return request, nil, nil
}

// addChanges adds the unsent commits to a request. If the request has a stretch, it adds
// only those up to the head at which the stretch was read.
func (rs *replicationStream) addChanges(request *appendRequest) (grown <-chan struct{}) {
	request.Changes, grown, _ = rs.sender.commits.Since(rs.sent) // Nothing is trimmed above f.stored.
	if stretch := request.Stretch; stretch != nil {
		request.Changes = slices.DeleteFunc(request.Changes, func(c store.Change) bool { return c.To.Position > stretch.At.Position })
		rs.snapshot = snapshot{next: stretch.Next, done: len(stretch.Next) == 0, due: rs.unanswered + 1}
	}
	for _, change := range request.Changes {
		rs.sent = change.To
		rs.snapshot.grown += len(change.Writes)
	}
	return grown
}

func (rs *replicationStream) read(conn io.Reader) {
	for decoder := gob.NewDecoder(conn); ; {
		var response appendResponse
		if decoder.Decode(&response) != nil {
			return
		}
		rs.sender.mu.Lock()
		if response.Attempt == rs.attempt {
			rs.handleResponse(response)
		}
		rs.sender.mu.Unlock()
		rs.sender.confirming.raise()
	}
}

func (rs *replicationStream) handleResponse(response appendResponse) {
	s := rs.sender
	rs.unanswered, rs.heardAt = rs.unanswered-1, time.Now()
	switch {
	case response.Fault != "":
		rs.fail(errors.New(response.Fault))
		return
	case rs.phase == probing:
		if _, _, found := s.commits.Since(response.Head); found && response.Whole {
			rs.phase, rs.copy, rs.sent = replicating, response.Copy, response.Head
		} else {
			rs.phase, rs.copy, rs.sent = snapshotting, "", s.commits.Head()
			rs.opening = &appendRequest{Begin: new(rs.sent)}
		}
		rs.stored = rs.sent.Position
		rs.wake.raise()
		s.reconciling.raise()
		return
	case rs.phase == snapshotting:
		if rs.snapshot.due = max(rs.snapshot.due-1, 0); response.Whole {
			rs.phase, rs.copy, rs.pause = replicating, response.Copy, 0
		}
		rs.wake.raise()
	}
	if rs.stored = response.Head.Position; rs.phase == replicating && !s.isInSync(rs.copy) {
		s.reconciling.raise()
	}
}
