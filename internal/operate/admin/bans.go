package admin

import (
	"context"
	"net/http"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
)

type bans interface {
	Bans(context.Context, api.BanQuery) (api.Page[admission.Ban], error)
	Ban(context.Context, admission.Ban) (admission.Ban, error)
	Unban(ctx context.Context, id string) (admission.Ban, error)
}

func listBans(c *call) (api.Page[admission.Ban], error) {
	return c.broker().Bans(c.Context(), api.BanQuery{Paging: c.paging, Search: c.query.Get("search")})
}

func addBan(c *call) error {
	ban, err := readBody[admission.Ban](c)
	if err != nil {
		return err
	}
	if err := c.checkClientID(ban.ClientID); err != nil {
		return err
	}
	note(c, "ban", ban)
	if ban, err = c.broker().Ban(c.Context(), ban); err != nil {
		return err
	}
	note(c, "ban", ban) // which has an id now
	return sendJSON(c, http.StatusCreated, ban)
}

func removeBan(c *call) error {
	lifted, err := c.broker().Unban(c.Context(), c.id)
	if err == nil {
		note(c, "ban", lifted)
	}
	return err
}
