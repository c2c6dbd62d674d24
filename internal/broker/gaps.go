package broker

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/message"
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

// A publisherGap is a gap on its way between nodes.
type publisherGap struct {
	ClientID string       `json:"client"`
	Topics   []string     `json:"topics"`
	Last     message.Time `json:"last"`
	Messages uint64       `json:"messages"`
}

// gapsHere lists a page of what this node remembers, after a client id.
func (b *Broker) gapsHere(_ context.Context, after string) (page api.Page[publisherGap], _ error) {
	const maxBytes = 1 << 20
	g, size := &b.tags.gaps, 0
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byID.Ascend(justAbove(after), func(id string, seen gap) bool {
		if len(page.Items) == visitsAtOnce || size > maxBytes {
			page.Next = page.Items[len(page.Items)-1].ClientID
			return false
		}
		topics := slices.DeleteFunc(seen.topics[:], func(name string) bool { return name == "" })
		page.Items, size = append(page.Items, publisherGap{ClientID: id, Topics: topics, Last: seen.last, Messages: seen.messages}), size+len(id)
		for _, name := range topics {
			size += len(name)
		}
		return true
	})
	return page, nil
}

// Gaps lists the publishers with a lately missed topic that would still reach nobody.
func (b *Broker) Gaps(ctx context.Context, paging api.Paging) (api.Page[api.Gap], error) {
	page, limit := api.Page[api.Gap]{Items: []api.Gap{}}, max(paging.Limit, 1)
	for after, more := paging.After, true; more; more = after != "" {
		pages, err := b.calls.gaps.callAll(ctx, after)
		if err != nil {
			return page, err
		}
		merged := mergePages(pages, func(g publisherGap) string { return g.ClientID })
		if page.Items = append(page.Items, b.stillOpen(joinGaps(merged.Items))...); len(page.Items) > limit {
			page.Items, page.Next = page.Items[:limit], page.Items[limit-1].Client
			break
		}
		after = merged.Next
	}
	return page, nil
}

// joinGaps makes one of each run that several nodes have given for one publisher.
func joinGaps(sorted []publisherGap) (joined []publisherGap) {
	for _, g := range sorted {
		if len(joined) == 0 || joined[len(joined)-1].ClientID != g.ClientID {
			joined = append(joined, g)
			continue
		}
		latest := &joined[len(joined)-1]
		if g.Last > latest.Last {
			*latest, g = g, *latest
		}
		latest.Topics, latest.Messages = append(latest.Topics, g.Topics...), latest.Messages+g.Messages
	}
	return joined
}

func (b *Broker) stillOpen(remembered []publisherGap) (open []api.Gap) {
	for part := range slices.Chunk(remembered, visitsAtOnce) {
		b.sharing(func(w *Worker) {
			for _, g := range part {
				for _, name := range g.Topics {
					if w.lookUp(g.ClientID, name); w.route.tagged && !w.route.reached {
						open = append(open, api.Gap{Client: g.ClientID, Tags: w.route.tags.set(), Topic: name, Last: timeOf(g.Last), Messages: g.Messages})
						break
					}
				}
			}
		})
	}
	return open
}
