package broker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

// BalanceTags spreads a key's values over workers, by the messages that their
// publishers have sent to tagged filters, on each live node since it started.
func (b *Broker) BalanceTags(ctx context.Context, request api.TagBalance) (plan tag.Plan, err error) {
	workers := make([]tag.Worker, len(request.Workers))
	for i, id := range request.Workers {
		if err := checkClientID(id); err != nil {
			return plan, err
		}
		workers[i] = tag.Worker{ID: id, Tags: b.Tags(id)}
	}
	elsewhere, err := b.trafficElsewhere(ctx, request.Key)
	if err != nil {
		return plan, err
	}
	plan, sets, err := tag.Balance(request.Key, b.loadsOf(request.Key, request.Workers, elsewhere), workers)
	if err != nil {
		return plan, invalid("%v", err)
	}
	plan.Others = b.othersOf(request)
	if request.DryRun {
		return plan, nil
	}
	var replacement tagReplacement
	for _, worker := range workers {
		replacement.Expected = append(replacement.Expected, tag.Row{Client: worker.ID, Tags: worker.Tags})
	}
	for id, set := range sets {
		replacement.Rows = append(replacement.Rows, tag.Row{Client: id, Tags: set})
	}
	_, err = b.calls.replaceTags.edit(ctx, replacement)
	return plan, err
}

// traffic is what one client has published to tagged filters.
type traffic struct {
	ClientID string `json:"client"`
	Messages uint64 `json:"messages"`
}

func (b *Broker) trafficHere(_ context.Context, query api.TagQuery) (api.Page[traffic], error) {
	return pageOf(b, &b.tags.rows, query.Paging, func(_ *Worker, id string, row *tagRow) (traffic, bool) {
		messages := row.messages.Load()
		return traffic{ClientID: id, Messages: messages}, messages > 0 && len(row.tags.Values(query.Key)) > 0
	}), nil
}

// trafficElsewhere adds up what the clients that have a key have published on other nodes.
func (b *Broker) trafficElsewhere(ctx context.Context, key string) (map[string]uint64, error) {
	const clientsInACall = 8192
	byID := make(map[string]uint64)
	for _, x := range b.liveNodes()[1:] {
		query := api.TagQuery{Key: key, Paging: api.Paging{Limit: clientsInACall}}
		for more := true; more; more = query.After != "" {
			page, err := b.calls.traffic.call(ctx, x, query)
			if err != nil {
				return nil, err
			}
			for _, measured := range page.Items {
				byID[measured.ClientID] += measured.Messages
			}
			query.After = page.Next
		}
	}
	return byID, nil
}

func (b *Broker) loadsOf(key string, workers []string, elsewhere map[string]uint64) []tag.Load {
	byValue := make(map[string]tag.Load)
	walk(b, &b.tags.rows, "", func(_ *Worker, id string, row *tagRow) bool {
		messages := row.messages.Load() + elsewhere[id]
		if values := row.tags.Values(key); !slices.Contains(workers, id) && (messages > 0 || !b.subscribesByTags(id)) {
			for _, value := range values {
				load := byValue[value]
				byValue[value] = tag.Load{Value: value, Messages: load.Messages + messages, Publishers: load.Publishers + 1}
			}
		}
		return true
	})
	return slices.SortedFunc(maps.Values(byValue), func(a, b tag.Load) int { return strings.Compare(a.Value, b.Value) })
}

// subscribesByTags reports whether a client's tags say what it takes.
func (b *Broker) subscribesByTags(id string) bool {
	if c, _ := b.clients.Get(id); c != nil {
		for s := range c.subscriptions.all {
			if s.posted != nil {
				return true
			}
		}
	}
	return false
}

// othersOf lists the clients that have the key, share a tagged filter with one of
// the workers, and are not among them.
func (b *Broker) othersOf(request api.TagBalance) (others []string) {
	b.sharing(func(*Worker) {
		lists := make(map[*members]bool)
		for _, id := range request.Workers {
			for c := range b.sessionsOf(id) {
				for s := range c.subscriptions.all {
					if s.posted != nil && !s.shared() {
						lists[s.list] = true
					}
				}
			}
		}
		for list := range lists {
			for _, s := range *list {
				if c := s.client; len(c.tags.set().Values(request.Key)) > 0 && !slices.Contains(request.Workers, c.ClientID) {
					others = append(others, c.ClientID)
				}
			}
		}
	})
	slices.Sort(others)
	return slices.Compact(others)
}
