package replication

import (
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// stretchBytes is the smallest size that is asked for as one part of a snapshot.
	stretchBytes = 1 << 20
	// A host that is behind gets its commits in requests of about requestBytes. At most
	// maxUnanswered are under way, so that the commits made meanwhile share a request, and a sync.
	requestBytes  = 1 << 20
	maxUnanswered = 4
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
	// replicating sends commits to a complete copy.
	replicating
)

// A Host is one run of a node that holds a copy. It is reached through its own shard.
type Host struct {
	Node        metadata.NodeID
	Run         uint64
	Name        string
	Shard       uint32
	Incarnation uint64
}

// A Stream is a primary's state for one host. Its requests and their responses must each
// arrive in order, or never.
type Stream struct {
	Host    Host
	primary *Primary

	attempt uint64
	phase   phase
	copy    string
	// opening, if set, is the request to send before any more commits: the probe, or the one
	// that begins a snapshot.
	opening *Request
	// sent is the head after the last commit that was sent, and stored is the position that
	// the host has acknowledged.
	sent   store.Head
	stored uint64
	// unanswered are the attempt's requests that have no response yet.
	unanswered []sentRequest
	heardAt    time.Time
	pace
	// usableAt is when the log last had no objection to the copy.
	usableAt time.Time
	snapshot snapshot

	retryAt time.Time
	pause   time.Duration
}

type sentRequest struct {
	at    time.Time
	bytes int
}

// A snapshot tracks the sending of a new copy's contents, one stretch of keys at a time.
type snapshot struct {
	next []byte
	done bool
	// due is how many responses are still to come, up to the one for the latest stretch.
	// grown is the size of the commits that have been sent with that stretch and since.
	due, grown int
}

// A Read is a part of a snapshot that a stream wants; see [store.Store.ReadStretch].
type Read struct {
	From    []byte
	Size    int
	attempt uint64
	// Stretch and Err are for the caller to fill in.
	Stretch store.Stretch
	Err     error
}

func (s *Stream) copyID() metadata.CopyID { return metadata.CopyID{Node: s.Host.Node, Name: s.copy} }

func (s *Stream) sending() bool { return s.phase == snapshotting || s.phase == replicating }

// caughtUp reports whether the copy has every commit that may have been acknowledged.
func (s *Stream) caughtUp() bool { return s.phase == replicating && s.stored >= s.primary.confirmed }

func (s *Stream) start(now time.Time) {
	s.stop()
	s.phase, s.opening, s.heardAt = probing, new(Request), now
}

func (s *Stream) stop() {
	s.attempt++
	s.phase, s.copy, s.opening, s.unanswered, s.snapshot = idle, "", nil, nil, snapshot{}
}

func (s *Stream) fail(now time.Time, cause error) {
	s.stop()
	s.pause = min(max(2*s.pause, firstRetryPause), lastRetryPause)
	if s.retryAt = now.Add(s.pause); s.primary.Failed != nil {
		s.primary.Failed(s.Host, cause)
	}
}

// Wants returns the part of a snapshot that must be read before the next request, or nil.
func (s *Stream) Wants() *Read {
	at := s.snapshot
	if s.opening != nil || s.phase != snapshotting || at.done || at.due > 0 {
		return nil
	}
	// It is twice as much as was committed since the last stretch. Otherwise the snapshot
	// might never reach the end of a queue that keeps growing.
	return &Read{From: at.next, Size: stretchBytes + 2*at.grown, attempt: s.attempt}
}

// Next returns the request to send, given what [Stream.Wants] has just asked for, or nil. If
// there is no request, it may return a channel that is closed at the next commit.
func (s *Stream) Next(now time.Time, read *Read) (request *Request, grown <-chan struct{}) {
	if read != nil && read.attempt != s.attempt {
		read = nil
	} else if read != nil && read.Err != nil {
		s.fail(now, read.Err)
	}
	if request, s.opening = s.opening, nil; request == nil && s.sending() && (read != nil || len(s.unanswered) < maxUnanswered) {
		if request = new(Request); read != nil {
			request.Stretch = &read.Stretch
		}
		if grown = s.addChanges(request); len(request.Changes) == 0 && request.Stretch == nil {
			return nil, grown
		}
	}
	if request != nil {
		request.Attempt, request.Floor = s.attempt, s.primary.floor
		if s.unanswered = append(s.unanswered, sentRequest{now, request.size()}); len(s.unanswered) == 1 {
			s.heardAt = now
		}
	}
	return request, nil
}

// addChanges adds the unsent commits to a request. If the request has a stretch, it adds
// only those up to the head at which the stretch was read.
func (s *Stream) addChanges(request *Request) (grown <-chan struct{}) {
	request.Changes, grown, _ = s.primary.commits.Since(s.sent) // Nothing is trimmed above s.stored.
	if stretch := request.Stretch; stretch != nil {
		request.Changes = slices.DeleteFunc(request.Changes, func(c store.Change) bool { return c.To.Position > stretch.At.Position })
		s.snapshot = snapshot{next: stretch.Next, done: len(stretch.Next) == 0, due: len(s.unanswered) + 1}
	}
	bytes := 0
	for i, change := range request.Changes {
		if bytes >= requestBytes && request.Stretch == nil {
			request.Changes = request.Changes[:i]
			break
		}
		s.sent, bytes = change.To, bytes+len(change.Writes)
	}
	s.snapshot.grown += bytes
	return grown
}

// Answered takes a response. It reports whether the stream may have more to send without a new
// commit, or the primary is due a [Primary.Review].
func (s *Stream) Answered(now time.Time, response Response) (news bool) {
	if response.Attempt != s.attempt || len(s.unanswered) == 0 {
		return false
	}
	news = s.stalled || len(s.unanswered) >= maxUnanswered
	s.answered(now, s.unanswered[0].at)
	s.unanswered, s.heardAt = slices.Delete(s.unanswered, 0, 1), now
	commits := s.primary.commits
	switch {
	case response.Fault != "":
		s.fail(now, errors.New(response.Fault))
		return true
	case s.phase == probing:
		if _, _, found := commits.Since(response.Head); found && response.Whole {
			s.phase, s.copy, s.sent = replicating, response.Copy, response.Head
		} else {
			s.phase, s.sent = snapshotting, commits.Head()
			s.opening = &Request{Begin: new(s.sent)}
		}
		s.stored = s.sent.Position
		s.resume()
		return true
	case s.phase == snapshotting:
		if s.snapshot.due = max(s.snapshot.due-1, 0); response.Whole {
			s.phase, s.copy, s.pause = replicating, response.Copy, 0
		}
	}
	s.stored = response.Head.Position
	return news || !s.awaited()
}
