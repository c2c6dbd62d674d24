package operations

import (
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A publisherGap is a gap on its way between nodes.
type publisherGap struct {
	ClientID string       `json:"client"`
	Topics   []string     `json:"topics"`
	Last     message.Time `json:"last"`
	Messages uint64       `json:"messages"`
}

// gapsHere lists a page of what this node remembers, after a client id.
func (o *Operations) gapsHere(_ context.Context, after string) (page api.Page[publisherGap], _ error) {
	const maxBytes = 1 << 20
	size := 0
	o.broker.Gaps().Ascend(walk.JustAbove(after), func(id string, seen tagtable.Gap) bool {
		if len(page.Items) == walk.AtOnce || size > maxBytes {
			page.Next = page.Items[len(page.Items)-1].ClientID
			return false
		}
		topics := slices.DeleteFunc(seen.Topics[:], func(name string) bool { return name == "" })
		page.Items, size = append(page.Items, publisherGap{ClientID: id, Topics: topics, Last: seen.Last, Messages: seen.Messages}), size+len(id)
		for _, name := range topics {
			size += len(name)
		}
		return true
	})
	return page, nil
}

// Gaps lists the publishers with a lately missed topic that would still reach nobody.
func (o *Operations) Gaps(ctx context.Context, paging api.Paging) (api.Page[api.Gap], error) {
	page, limit := api.Page[api.Gap]{Items: []api.Gap{}}, max(paging.Limit, 1)
	for after, more := paging.After, true; more; more = after != "" {
		pages, err := o.calls.gaps.CallAll(ctx, after)
		if err != nil {
			return page, err
		}
		merged := mergePages(pages, func(g publisherGap) string { return g.ClientID })
		if page.Items = append(page.Items, stillOpen(o.broker, joinGaps(merged.Items))...); len(page.Items) > limit {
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

func stillOpen(b *broker.Broker, remembered []publisherGap) (open []api.Gap) {
	for part := range slices.Chunk(remembered, walk.AtOnce) {
		b.View(func(w *broker.Worker) {
			for _, g := range part {
				for _, name := range g.Topics {
					if w.MissesTags(g.ClientID, name) {
						tags := b.Tags().Row(g.ClientID).Set()
						open = append(open, api.Gap{Client: g.ClientID, Tags: tags, Topic: name, Last: sys.TimeOf(g.Last), Messages: g.Messages})
						break
					}
				}
			}
		})
	}
	return open
}
