package audit

import (
	"net"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	// refusalPeriod is how long like refusals share an entry.
	refusalPeriod = time.Minute
	// maxRefusals bounds a period's entries. Each known token has that many, and so have all
	// strangers together, so that nobody's flood hides another's token that is misused.
	maxRefusals = 20
)

// refusals are those of one period. Anybody can cause one, so they are counted, and no answer waits for the disk.
type refusals struct {
	ends    time.Time
	entries map[refusalKey]*api.AuditEntry
	counts  map[string]int // by token
}

// Refusals are alike if they have the same key. Past the bound it has no host, method or path.
type refusalKey struct {
	token, host, method, path, problem string
}

// Refuse records a request that was refused for its token or its role.
func (t *Trail) Refuse(entry api.AuditEntry) {
	entry.Kind = api.AuditRefusal
	t.stamp(&entry)
	entry = t.clean(entry)

	t.mu.Lock()
	kept := t.refusals.add(entry)
	t.waiting[kept.ID], t.changed = kept, true
	t.mu.Unlock()
	if kept.Repeats == 0 {
		logEntry(t.options.Log, *kept)
		t.flushSoon()
	}
}

// add returns the entry that stands for a refusal.
func (r *refusals) add(entry api.AuditEntry) *api.AuditEntry {
	if r.entries == nil {
		*r = refusals{ends: time.Now().Add(refusalPeriod), entries: make(map[refusalKey]*api.AuditEntry), counts: make(map[string]int)}
	}
	host, _, _ := net.SplitHostPort(entry.Address)
	key := refusalKey{token: entry.Token, host: host, problem: entry.Problem}
	if key.token != "" { // A stranger's paths are many, and say little.
		key.method, key.path = entry.Method, entry.Path
	}
	if r.entries[key] == nil && r.counts[key.token] >= maxRefusals {
		problem := "further refusals in this minute, which are too many to list"
		if key.token != "" { // A known token is refused for only a few causes, and one says that it has leaked.
			problem += ": " + entry.Problem
		}
		key = refusalKey{token: key.token, problem: problem}
		entry = api.AuditEntry{
			ID: entry.ID, Time: entry.Time, Kind: entry.Kind, Node: entry.Node, Status: entry.Status,
			Token: entry.Token, Role: entry.Role, Problem: problem,
		}
	}
	if first := r.entries[key]; first != nil {
		entry = *first
		entry.Repeats++
	} else {
		r.counts[key.token]++
	}
	r.entries[key] = &entry
	return &entry
}

// endRefusals logs the counts of a period that is over.
func (t *Trail) endRefusals(early bool) {
	var ended refusals
	t.mu.Lock()
	if early || !time.Now().Before(t.refusals.ends) {
		ended, t.refusals = t.refusals, refusals{}
	}
	t.mu.Unlock()
	for _, entry := range ended.entries {
		if entry.Repeats > 0 {
			logEntry(t.options.Log, *entry)
		}
	}
}
