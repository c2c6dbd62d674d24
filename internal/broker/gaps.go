package broker

import (
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/message"
)

// maxGaps bounds the publishers that are remembered. All are counted.
const maxGaps = 100_000

// gaps remembers the publishers whose messages match a tagged filter by topic,
// and reach no tagged subscriber.
type gaps struct {
	mu   sync.Mutex
	byID btree.Map[string, gap]
}

// gapTopics is how many of a publisher's missed topics are remembered.
const gapTopics = 4

type gap struct {
	topics   [gapTopics]string // latest first
	last     message.Time
	messages uint64
}

// countTagged notes a client's message on a route that has tagged filters.
func (w *Worker) countTagged() {
	r, g := &w.route, &w.broker.tags.gaps
	if r.tags != nil {
		r.tags.messages.Add(1)
	}
	if r.reached {
		return
	}
	w.broker.stats.tagMisses.Add(1)
	g.mu.Lock()
	defer g.mu.Unlock()
	seen, known := g.byID.Get(r.publisher)
	if !known && g.byID.Len() == maxGaps {
		g.byID.PopMin()
	}
	if i := slices.Index(seen.topics[:], r.topic); i < 0 {
		copy(seen.topics[1:], seen.topics[:])
		seen.topics[0] = strings.Clone(r.topic)
	} else {
		seen.topics[0], seen.topics[i] = seen.topics[i], seen.topics[0]
	}
	g.byID.Set(r.publisher, gap{topics: seen.topics, last: w.now, messages: seen.messages + 1})
}

// Gaps lists the publishers with a lately missed topic that would still reach nobody.
func (b *Broker) Gaps(paging api.Paging) api.Page[api.Gap] {
	b.tags.gaps.mu.Lock()
	snapshot := b.tags.gaps.byID.Copy()
	b.tags.gaps.mu.Unlock()
	return pageOf(b, snapshot, paging, func(w *Worker, id string, g gap) (api.Gap, bool) {
		for _, name := range g.topics {
			if w.lookUp(id, name); name != "" && w.route.tagged && !w.route.reached {
				return api.Gap{Client: id, Tags: w.route.tags.set(), Topic: name, Last: timeOf(g.last), Messages: g.messages}, true
			}
		}
		return api.Gap{}, false
	})
}
