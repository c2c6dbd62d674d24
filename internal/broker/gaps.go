package broker

import (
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

type gap struct {
	topic    string
	last     message.Time
	messages uint64
}

// countTagged notes a message on a route that has tagged filters.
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
	if seen.topic != r.topic {
		seen.topic = strings.Clone(r.topic)
	}
	g.byID.Set(r.publisher, gap{topic: seen.topic, last: w.now, messages: seen.messages + 1})
}

// Gaps lists the publishers whose latest missed message would still reach nobody.
func (b *Broker) Gaps(paging api.Paging) api.Page[api.Gap] {
	b.tags.gaps.mu.Lock()
	snapshot := b.tags.gaps.byID.Copy()
	b.tags.gaps.mu.Unlock()
	return pageOf(b, snapshot, paging, func(w *Worker, id string, g gap) (api.Gap, bool) {
		w.lookUp(id, g.topic)
		return api.Gap{Client: id, Tags: w.route.tags.set(), Topic: g.topic, Last: timeOf(g.last), Messages: g.messages},
			w.route.tagged && !w.route.reached
	})
}
