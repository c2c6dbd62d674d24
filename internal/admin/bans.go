package admin

import (
	"context"
	"net/http"
	"sort"

	"github.com/heirmq/heirmq/internal/admission"
	"github.com/heirmq/heirmq/internal/api"
)

type bans interface {
	// Bans are sorted by id.
	Bans() []admission.Ban
	Ban(context.Context, admission.Ban) (admission.Ban, error)
	Unban(ctx context.Context, id string) error
}

func listBans(c *call) (page api.Page[admission.Ban], err error) {
	all := c.broker.Bans()
	page.Items = all[sort.Search(len(all), func(i int) bool { return all[i].ID > c.paging.After }):]
	if limit := c.paging.Limit; len(page.Items) > limit {
		page.Items, page.Next = page.Items[:limit], page.Items[limit-1].ID
	}
	return page, nil
}

func addBan(c *call) error {
	ban, err := readBody[admission.Ban](c)
	if err != nil {
		return err
	}
	if ban, err = c.broker.Ban(c.Context(), ban); err != nil {
		return err
	}
	return sendJSON(c, http.StatusCreated, ban)
}

func removeBan(c *call) error { return c.broker.Unban(c.Context(), c.id) }
