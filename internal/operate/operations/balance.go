package operations

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/walk"
)

// BalanceTags spreads a key's values over workers, by the messages that their
// publishers have sent to tagged filters, on each live node since it started.
func (o *Operations) BalanceTags(ctx context.Context, request api.TagBalance) (plan tag.Plan, err error) {
	workers := make([]tag.Worker, len(request.Workers))
	for i, id := range request.Workers {
		if err := checkClientID(id); err != nil {
			return plan, err
		}
		workers[i] = tag.Worker{ID: id, Tags: o.Tags(id)}
	}
	elsewhere, err := o.trafficElsewhere(ctx, request.Key)
	if err != nil {
		return plan, err
	}
	plan, sets, err := tag.Balance(request.Key, o.loadsOf(request.Key, request.Workers, elsewhere), workers)
	if err != nil {
		return plan, invalid("%v", err)
	}
	plan.Others = o.othersOf(request)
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
	_, err = o.calls.replaceTags.Edit(ctx, replacement)
	return plan, err
}

// traffic is what one client has published to tagged filters.
type traffic struct {
	ClientID string `json:"client"`
	Messages uint64 `json:"messages"`
}

func (o *Operations) trafficHere(_ context.Context, query api.TagQuery) (api.Page[traffic], error) {
	return pageOf(o.broker, o.broker.Tags(), query.Paging, func(_ *broker.Worker, id string, row *tagtable.Row) (traffic, bool) {
		messages := row.Messages.Load()
		return traffic{ClientID: id, Messages: messages}, messages > 0 && len(row.Set().Values(query.Key)) > 0
	}), nil
}

// trafficElsewhere adds up what the clients that have a key have published on other nodes.
func (o *Operations) trafficElsewhere(ctx context.Context, key string) (map[string]uint64, error) {
	const clientsInACall = 8192
	byID := make(map[string]uint64)
	for _, x := range o.peering.LiveNodes()[1:] {
		query := api.TagQuery{Key: key, Paging: api.Paging{Limit: clientsInACall}}
		for more := true; more; more = query.After != "" {
			page, err := o.calls.traffic.Call(ctx, x, query)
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

func (o *Operations) loadsOf(key string, workers []string, elsewhere map[string]uint64) []tag.Load {
	byValue := make(map[string]tag.Load)
	walk.Table(o.broker, o.broker.Tags(), "", func(_ *broker.Worker, id string, row *tagtable.Row) bool {
		messages := row.Messages.Load() + elsewhere[id]
		if values := row.Set().Values(key); !slices.Contains(workers, id) && (messages > 0 || !subscribesByTags(o.broker, id)) {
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
func subscribesByTags(b *broker.Broker, id string) bool {
	c := b.Find(id)
	return c != nil && slices.ContainsFunc(slices.Collect(c.Held()), (*broker.Subscription).ByTags)
}

// othersOf lists the clients that have the key, share a tagged filter with one of
// the workers, and are not among them.
func (o *Operations) othersOf(request api.TagBalance) (others []string) {
	o.broker.View(func(*broker.Worker) {
		var held []*broker.Subscription
		for _, id := range request.Workers {
			for s := range o.broker.SessionsOf(id) {
				held = slices.AppendSeq(held, s.Held())
			}
		}
		for _, c := range routing.SharingFilters(held) {
			if len(c.Tags().Values(request.Key)) > 0 && !slices.Contains(request.Workers, c.ClientID) {
				others = append(others, c.ClientID)
			}
		}
	})
	slices.Sort(others)
	return slices.Compact(others)
}
