package replication

import (
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

// reopenPause is how long a copy that has failed stays closed, so that another gets the
// chance to take over.
const reopenPause = 30 * time.Second

var (
	errFenced   = errors.New("the shard has been declared down, or is being taken over")
	errNoCopy   = errors.New("its copy is gone")
	errDiskFull = errors.New("its disk is full")
)

// A Copy is one open store of another node's shard; see [store.Copy].
type Copy interface {
	Apply([]store.Change) error
	Fill(store.Stretch) error
	Whole() bool
	Full() bool
	Head() store.Head
	Trim(position uint64)
	Progress() (metadata.Progress, error)
	Tidy() error
	Close() error
}

// A Folder has one node's copies of one shard, by name.
type Folder[C Copy] interface {
	// Create begins a copy, under a name that no other has had. It is lost in a restart unless it has become whole.
	Create(store.Head) (name string, _ C, _ error)
	Open(name string) (C, error)
	Remove(name string) error
	// Failed is told when a copy cannot be used or deleted.
	Failed(cause error)
}

// A Replica is one node's state for one other shard: its copies of it, and which of the
// shard's incarnations may still append. It deletes a whole copy only when the log says so.
type Replica[C Copy] struct {
	shard  uint32
	folder Folder[C]
	copies []*held[C]
	// target takes the appends, or is nil. It is among the copies once it is whole.
	target       *held[C]
	lastAppendAt time.Time
	// ended is the latest incarnation that is known to be over. Its appends are refused.
	ended uint64
	// promoted is the latest incarnation that the log has given this node to run.
	promoted uint64
}

type held[C Copy] struct {
	name  string
	store C
	// A copy that is neither open nor running as the shard is opened again at reopenAt.
	open, running bool
	reopenAt      time.Time
	// progress is current while the shard is not live.
	progress metadata.Progress
}

// NewReplica opens the whole copies that a folder has.
func NewReplica[C Copy](now time.Time, shard uint32, folder Folder[C], names []string) *Replica[C] {
	r := &Replica[C]{shard: shard, folder: folder}
	for _, name := range names {
		r.copies = append(r.copies, &held[C]{name: name})
		r.reopen(now, r.copies[len(r.copies)-1])
	}
	return r
}

// Held describes the whole copies, for the node's report.
func (r *Replica[C]) Held() (copies []metadata.HeldCopy) {
	for _, c := range r.copies {
		copies = append(copies, metadata.HeldCopy{Shard: r.shard, Name: c.name, Progress: c.progress, Broken: !c.open && !c.running})
	}
	return copies
}

// Empty reports whether there is no copy, whole or not.
func (r *Replica[C]) Empty() bool { return len(r.copies) == 0 && r.target == nil }

// Append stores what a request carries, unless the incarnation that sent it is fenced.
func (r *Replica[C]) Append(now time.Time, incarnation uint64, request *Request) Response {
	response := Response{Attempt: request.Attempt}
	if incarnation <= r.ended {
		response.Fault = errFenced.Error()
		return response
	}
	r.ended, r.lastAppendAt = incarnation-1, now
	if err := r.store(now, request); err != nil {
		response.Fault = err.Error()
		r.dropTarget()
	} else if t := r.target; t != nil {
		response.Copy, response.Head, response.Whole = t.name, t.store.Head(), t.store.Whole()
	}
	return response
}

func (r *Replica[C]) store(now time.Time, request *Request) (err error) {
	switch {
	case request.Begin != nil:
		r.dropTarget()
		t := &held[C]{open: true}
		if t.name, t.store, err = r.folder.Create(*request.Begin); err == nil {
			r.target = t
		}
		return err
	case len(request.Changes) == 0 && request.Stretch == nil:
		r.dropTarget()
		r.target = r.furthest(now)
		return nil
	case r.target == nil:
		return errNoCopy
	case r.target.store.Full():
		return errDiskFull
	}
	t := r.target
	whole := t.store.Whole()
	if err = t.store.Apply(request.Changes); err == nil && request.Stretch != nil {
		err = t.store.Fill(*request.Stretch)
	}
	if t.store.Trim(request.Floor); err != nil && whole {
		r.setAside(now, t, err)
	} else if !whole && t.store.Whole() {
		r.copies = append(r.copies, t)
	}
	return err
}

// furthest returns the open copy that has come furthest, or nil.
func (r *Replica[C]) furthest(now time.Time) (best *held[C]) {
	var most metadata.Progress
	for _, c := range r.copies {
		if progress := r.measure(now, c); c.open && (best == nil || progress.Compare(most) >= 0) {
			best, most = c, progress
		}
	}
	return best
}

func (r *Replica[C]) measure(now time.Time, c *held[C]) (progress metadata.Progress) {
	if !c.open {
		return progress
	}
	progress, err := c.store.Progress()
	if err != nil {
		r.setAside(now, c, err)
	}
	return progress
}

// dropTarget ends the appends to a copy, and deletes it if it never became whole.
func (r *Replica[C]) dropTarget() {
	if t := r.target; t != nil && !slices.Contains(r.copies, t) {
		r.remove(t)
	}
	r.target = nil
}

func (r *Replica[C]) remove(c *held[C]) {
	r.close(c)
	if err := r.folder.Remove(c.name); err != nil {
		r.folder.Failed(err)
	}
}

func (r *Replica[C]) close(c *held[C]) {
	if c.open {
		if err := c.store.Close(); err != nil {
			r.folder.Failed(err)
		}
	}
	if c.open = false; r.target == c {
		r.target = nil
	}
}

func (r *Replica[C]) reopen(now time.Time, c *held[C]) {
	var err error
	if c.store, err = r.folder.Open(c.name); err != nil {
		r.setAside(now, c, err)
	}
	c.open = err == nil
}

// setAside stops offering a copy that has failed, but keeps its files.
func (r *Replica[C]) setAside(now time.Time, c *held[C], cause error) {
	r.folder.Failed(cause)
	r.close(c)
	c.reopenAt = now.Add(reopenPause)
}

// Close closes the copies. None may be running.
func (r *Replica[C]) Close() {
	r.dropTarget()
	for _, c := range r.copies {
		r.close(c)
	}
}
