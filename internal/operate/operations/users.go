package operations

import (
	"context"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"
)

// A userQuery is for the one user called Name, if that is set.
type userQuery struct {
	api.UserQuery
	Name string `json:"name,omitempty"`
}

// Users lists, by name, the users that have a connection.
func (o *Operations) Users(ctx context.Context, query api.UserQuery) (api.Page[api.User], error) {
	return o.readUsers(ctx, userQuery{UserQuery: query})
}

// User lists one user's connections.
func (o *Operations) User(ctx context.Context, name string) (api.User, error) {
	page, err := o.readUsers(ctx, userQuery{Name: name, UserQuery: api.UserQuery{Connections: api.MaxUserConnections}})
	if err != nil {
		return api.User{}, err
	}
	if len(page.Items) == 0 || name == "" {
		return api.User{}, notFound("user %q has no connection", name)
	}
	return page.Items[0], nil
}

func (o *Operations) readUsers(ctx context.Context, query userQuery) (api.Page[api.User], error) {
	pages, err := o.calls.users.CallAll(ctx, query)
	nameOf := func(u api.User) string { return u.Name }
	page := mergePages(pages, nameOf)
	merged := page.Items[:0]
	for _, user := range page.Items {
		last := len(merged) - 1
		if last < 0 || merged[last].Name != user.Name {
			merged = append(merged, user)
			continue
		}
		all := slices.Concat(merged[last].Connections, user.Connections)
		slices.SortFunc(all, func(a, b api.Connection) int { return strings.Compare(a.Client, b.Client) })
		merged[last].Count, merged[last].Connections = merged[last].Count+user.Count, all[:min(len(all), max(query.Connections, 1))]
	}
	page.Items = merged
	return cutPage(page, query.Limit, nameOf), err
}

func (o *Operations) usersHere(_ context.Context, query userQuery) (page api.Page[api.User], _ error) {
	if query.Name != "" {
		o.broker.View(func(w *broker.Worker) {
			if connections := o.broker.Users().Of(query.Name); connections != nil {
				page.Items = append(page.Items, o.describeUser(w, query.Name, connections, query.Connections))
			}
		})
		return page, nil
	}
	return pageOf(o.broker, o.broker.Users(), query.Paging, func(w *broker.Worker, name string, connections *broker.Connections) (api.User, bool) {
		if !strings.Contains(name, query.Search) {
			return api.User{}, false
		}
		return o.describeUser(w, name, connections, query.Connections), true
	}), nil
}

func (o *Operations) describeUser(w *broker.Worker, name string, connections *broker.Connections, most int) api.User {
	user := api.User{Name: name, Count: connections.Len()}
	connections.Scan(func(id string, c *broker.Subscriber) bool {
		user.Connections = append(user.Connections, api.Connection{Client: id, Node: o.nodeOf(w, c), Address: sys.ShowAddress(c.Address())})
		return len(user.Connections) < most
	})
	return user
}
