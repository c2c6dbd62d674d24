package broker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/tag"
)

// BalanceTags spreads a key's values over workers, by the messages that their
// publishers have sent to tagged filters since the broker started.
func (b *Broker) BalanceTags(ctx context.Context, request api.TagBalance) (plan tag.Plan, err error) {
	workers := make([]tag.Worker, len(request.Workers))
	for i, id := range request.Workers {
		if err := checkClientID(id); err != nil {
			return plan, err
		}
		workers[i] = tag.Worker{ID: id, Tags: b.Tags(id)}
	}
	plan, sets, err := tag.Balance(request.Key, b.loadsOf(request.Key, request.Workers), workers)
	if err != nil {
		return plan, invalid("%v", err)
	}
	plan.Others = b.othersOf(request)
	if request.DryRun {
		return plan, nil
	}
	var edits []tagEdit
	for id, set := range sets {
		edits = append(edits, editOf(id, set))
	}
	return plan, b.change(ctx, func(w *Worker) error {
		for _, worker := range workers {
			if !b.tags.row(worker.ID).set().Equal(worker.Tags) {
				return conflict("the tags of %q changed meanwhile; try again", worker.ID)
			}
		}
		return w.editTags(edits...)
	})
}

func (b *Broker) loadsOf(key string, workers []string) []tag.Load {
	byValue := make(map[string]tag.Load)
	walk(b, &b.tags.rows, "", func(_ *Worker, id string, row *tagRow) bool {
		if values := row.tags.Values(key); !slices.Contains(workers, id) && !b.subscribesByTags(id) {
			for _, value := range values {
				load := byValue[value]
				byValue[value] = tag.Load{Value: value, Messages: load.Messages + row.messages.Load(), Publishers: load.Publishers + 1}
			}
		}
		return true
	})
	return slices.SortedFunc(maps.Values(byValue), func(a, b tag.Load) int { return strings.Compare(a.Value, b.Value) })
}

// subscribesByTags reports whether a client's tags say what it takes, rather
// than what it sends.
func (b *Broker) subscribesByTags(id string) bool {
	c, _ := b.clients.Get(id)
	return c != nil && c.tags.messages.Load() == 0 &&
		slices.ContainsFunc(c.subscriptions, func(s *subscription) bool { return s.posted != nil })
}

// othersOf lists the clients that have the key, share a tagged filter with one of
// the workers, and are not among them.
func (b *Broker) othersOf(request api.TagBalance) (others []string) {
	b.sharing(func(*Worker) {
		lists := make(map[*members]bool)
		for _, id := range request.Workers {
			for c := range b.sessionsOf(id) {
				for _, s := range c.subscriptions {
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
