package operations

import (
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"
)

// Users lists, by name, the users that have a connection.
func (o *Operations) Users(query api.UserQuery) api.Page[api.User] {
	return pageOf(o.broker, o.broker.Users(), query.Paging, func(w *broker.Worker, name string, connections *broker.Connections) (api.User, bool) {
		if !strings.Contains(name, query.Search) {
			return api.User{}, false
		}
		return o.describeUser(w, name, connections, query.Connections), true
	})
}

// User lists one user's connections.
func (o *Operations) User(name string) (user api.User, err error) {
	o.broker.View(func(w *broker.Worker) {
		if connections := o.broker.Users().Of(name); connections != nil {
			user = o.describeUser(w, name, connections, api.MaxUserConnections)
		} else {
			err = notFound("user %q has no connection", name)
		}
	})
	return user, err
}

func (o *Operations) describeUser(w *broker.Worker, name string, connections *broker.Connections, most int) api.User {
	user := api.User{Name: name, Count: connections.Len()}
	connections.Scan(func(id string, c *broker.Subscriber) bool {
		user.Connections = append(user.Connections, api.Connection{Client: id, Node: o.nodeOf(w, c), Address: sys.ShowAddress(c.Address())})
		return len(user.Connections) < most
	})
	return user
}
