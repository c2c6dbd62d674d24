package admin

import (
	"context"
	"errors"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

type clients interface {
	Clients(context.Context, api.ClientQuery) (api.Page[*api.Client], error)
	Client(ctx context.Context, id string) (api.Client, error)
	Kick(ctx context.Context, id string) error
	EndSession(ctx context.Context, id string) error
	Trace(ctx context.Context, id string, each func(api.TraceEvent) error) error
	Users(context.Context, api.UserQuery) (api.Page[api.User], error)
	User(ctx context.Context, name string) (api.User, error)
}

func listClients(c *call) (page api.Page[*api.Client], err error) {
	query := api.ClientQuery{Paging: c.paging, Search: c.query.Get("search")}
	if c.query.Has("user") {
		query.User = new(c.query.Get("user"))
	}
	if query.Online, err = c.whether("online"); err != nil {
		return page, err
	}
	return c.broker().Clients(c.Context(), query)
}

func getClient(c *call) (api.Client, error) { return c.broker().Client(c.Context(), c.id) }

// endSession treats a bridge as its own route does, so that one of the settings' file does not vanish.
func endSession(c *call) error {
	if id, isBridge := strings.CutPrefix(c.id, inprocess.BridgePrefix); isBridge {
		// What an old bridge has left for its successor is an ordinary session.
		if err := c.bridges().RemoveBridge(c.Context(), id); !errors.Is(err, api.ErrNotFound) {
			return err
		}
	}
	return c.broker().EndSession(c.Context(), c.id)
}

func kick(c *call) error { return c.broker().Kick(c.Context(), c.id) }

func trace(c *call) error { return c.broker().Trace(c.Context(), c.id, sendLines[api.TraceEvent](c)) }

func listUsers(c *call) (api.Page[api.User], error) {
	connections, err := c.count("connections", api.MaxUserConnections, api.MaxUserConnections)
	if err != nil {
		return api.Page[api.User]{}, err
	}
	return c.broker().Users(c.Context(), api.UserQuery{Paging: c.paging, Search: c.query.Get("search"), Connections: connections})
}

func getUser(c *call) (api.User, error) { return c.broker().User(c.Context(), c.id) }
