// Package audit records who has changed what through the operators' API, and whom it has refused.
//
// The trail is one of the tables that every node has. So it outlasts the node that
// made an entry, reaches nodes that join later, and is in a backup. But a node that is
// not ready can store nothing there, and that is when a cluster is recovered. Its entries
// then wait in a file of its own, and move to the table as soon as they can.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
)

// A Table is the trail that the nodes share. Its writes fail while the node is not ready.
type Table interface {
	// PutAudit does not wait for the disk, and StoreAudit does.
	PutAudit(api.AuditEntry) error
	StoreAudit(context.Context, []api.AuditEntry) error
	NewestAudit() (id string)
	Audit() map[string]json.RawMessage
	CatchUp(context.Context) error
}

// Options connect a trail to its node.
type Options struct {
	// Table is called anew for each use, because a disk failure changes what it returns.
	Table func() Table
	// File is where entries wait for the table. It is empty for a broker that stores nothing.
	File string
	Node string
	Log  *slog.Logger
	// Secrets returns those of the tokens in files, which no entry may hold.
	Secrets func() []string
}

const (
	// maxWaiting bounds the entries of each kind that the table has yet to take.
	maxWaiting = 1000
	// tablePatience is how long the table may take before entries go to the file.
	tablePatience = time.Second
	// diskPatience is how long an answer waits for both. An operator must be able to
	// act on a node whose disk hangs.
	diskPatience = 10 * time.Second
	// flushInterval is how often waiting entries are tried again, and repeats are stored.
	flushInterval = time.Second
)

// A Trail is one node's part in the audit trail. One goroutine stores what waits, so
// one commit serves all the requests that end together.
type Trail struct {
	options  Options
	file     waitingFile // the goroutine's alone
	wake     chan struct{}
	stop     chan struct{}
	running  sync.WaitGroup
	redactor tokens.Redactor

	// mu is a leaf.
	mu      sync.Mutex
	waiting map[string]*api.AuditEntry // by id; an entry is replaced, and never changed
	// changed is set if waiting has changed since the last flush began.
	changed bool
	// flushed is closed at the end of the next flush to begin.
	flushed  chan struct{}
	lastTick uint64
	refusals refusals
}

// Open takes up the entries that an earlier run has left waiting.
func Open(options Options) *Trail {
	t := &Trail{
		options: options, file: waitingFile{path: options.File, log: options.Log},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), flushed: make(chan struct{}), waiting: make(map[string]*api.AuditEntry),
	}
	for _, entry := range t.file.read() {
		t.waiting[entry.ID], t.lastTick = &entry, max(t.lastTick, tickOf(entry.ID))
	}
	t.running.Go(t.run)
	return t
}

// Close stores what waits. Nothing may be recorded afterwards.
func (t *Trail) Close() {
	close(t.stop)
	t.running.Wait()
}

// Begin logs and stores a change before it is made, so that a crash cannot leave it without an entry.
func (t *Trail) Begin(entry *api.AuditEntry, leftOut ...Item) {
	t.stamp(entry)
	kept := t.clean(*entry)
	logEntry(t.options.Log, kept)
	for _, item := range leftOut {
		t.options.Log.Info("audit", "id", kept.ID, "left_out_of", item.Batch,
			"name", t.cut(item.Name, account.MaxNameBytes), "detail", t.cut(string(item.Detail), MaxDetailBytes))
	}
	// A publish is made on this node, so its own commit comes no sooner than the entry's.
	// Other changes may be made by another node, or in the control log, and must wait.
	if kept.Kind != api.AuditPublish || t.options.Table().PutAudit(kept) != nil {
		t.store(kept)
	}
}

// Record logs an entry, and returns once it is stored. It takes the place of what was
// begun or recorded with the same entry before.
func (t *Trail) Record(entry *api.AuditEntry) {
	if entry.ID == "" {
		t.stamp(entry)
	}
	kept := t.clean(*entry)
	logEntry(t.options.Log, kept)
	t.store(kept)
}

// stamp makes an id that sorts after the newest, even if a clock has been set back: an
// entry that sorted first would be the first to be dropped.
func (t *Trail) stamp(entry *api.AuditEntry) {
	newest := t.options.Table().NewestAudit()
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.lastTick = max(uint64(now.UnixMicro()), t.lastTick+1, tickOf(newest)+1)
	entry.ID, entry.Time, entry.Node = fmt.Sprintf("%014x-%08x", t.lastTick, rand.Uint32()), now.UTC().Truncate(time.Millisecond), t.options.Node
}

func tickOf(id string) uint64 {
	text, _, _ := strings.Cut(id, "-")
	tick, _ := strconv.ParseUint(text, 16, 64) // zero for no id
	return tick
}

func (t *Trail) store(entry api.AuditEntry) {
	t.mu.Lock()
	t.waiting[entry.ID], t.changed = &entry, true
	flushed := t.flushed
	t.mu.Unlock()
	t.flushSoon()
	select {
	case <-flushed:
	case <-time.After(diskPatience):
		t.options.Log.Error("the disk has not taken an audit entry in time", "id", entry.ID)
	}
}

func (t *Trail) flushSoon() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

func (t *Trail) run() {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for stopping := false; !stopping; {
		select {
		case <-t.stop:
			stopping = true
		case <-t.wake:
		case <-ticker.C:
		}
		t.endRefusals(stopping)
		t.flush()
	}
}

func (t *Trail) flush() {
	t.mu.Lock()
	batch, dropped := t.takeWaiting()
	changed, flushed := t.changed, t.flushed
	t.changed, t.flushed = false, make(chan struct{})
	t.mu.Unlock()
	defer close(flushed)
	if dropped > 0 {
		t.options.Log.Warn("too many audit entries wait for this node to be ready, so the oldest are only in the log", "dropped", dropped)
	}
	if len(batch) == 0 {
		return
	}

	entries := make([]api.AuditEntry, len(batch))
	for i, entry := range batch {
		entries[i] = *entry
	}
	ctx, cancel := context.WithTimeout(context.Background(), tablePatience)
	defer cancel()
	if t.options.Table().StoreAudit(ctx, entries) != nil {
		if changed || t.file.failed {
			t.file.write(entries)
		}
		return
	}
	t.file.remove()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entry := range batch {
		if t.waiting[entry.ID] == entry {
			delete(t.waiting, entry.ID)
		}
	}
}

// takeWaiting returns what waits, the newest first, and drops what is past the bound. The mutex is held.
func (t *Trail) takeWaiting() (batch []*api.AuditEntry, dropped int) {
	counts := make(map[api.AuditKind]int)
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(t.waiting))) {
		entry := t.waiting[id]
		if counts[entry.Kind]++; counts[entry.Kind] <= maxWaiting {
			batch = append(batch, entry)
		} else {
			delete(t.waiting, id)
			dropped++
		}
	}
	return batch, dropped
}
