package admin

import (
	"cmp"
	"context"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

type messages interface {
	Queue(ctx context.Context, id string, paging api.Paging) (api.Page[api.Message], error)
	Purge(ctx context.Context, id string) (int, error)
	RemoveQueued(ctx context.Context, client, id string) error
	Retained(ctx context.Context, filter string, paging api.Paging) (api.Page[api.Message], error)
	DeleteRetained(ctx context.Context, filter string) (int, error)
	PublishForOperator(context.Context, api.Publication) error
	Explain(context.Context, api.Question) (api.Explanation, error)
}

func listQueue(c *call) (api.Page[api.Message], error) {
	return c.broker().Queue(c.Context(), c.id, c.paging)
}

func purgeQueue(c *call) (map[string]int, error) {
	count, err := c.broker().Purge(c.Context(), c.id)
	note(c, "purged", count)
	return map[string]int{"purged": count}, err
}

func removeQueued(c *call) (api.Removed, error) {
	return api.Removed{Removed: 1}, c.broker().RemoveQueued(c.Context(), c.id, c.message)
}

func listRetained(c *call) (page api.Page[api.Message], err error) {
	filter, err := c.filter()
	if err != nil {
		return page, err
	}
	return c.broker().Retained(c.Context(), cmp.Or(filter, "#"), c.paging)
}

func deleteRetained(c *call) (map[string]int, error) {
	filter, err := c.filter()
	if err != nil {
		return nil, err
	}
	if filter == "" {
		return nil, api.Problemf(http.StatusBadRequest, "say what to delete; ?filter=%%23 is everything")
	}
	note(c, "filter", filter)
	count, err := c.broker().DeleteRetained(c.Context(), filter)
	note(c, "deleted", count)
	return map[string]int{"deleted": count}, err
}

func explain(c *call, question api.Question) (api.Explanation, error) {
	return c.broker().Explain(c.Context(), question)
}
