package broker

import (
	"strings"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/api"
)

// users holds the connections of each named user, by client id. It changes only
// under the exclusive state lock.
type users struct {
	byName btree.Map[string, *btree.Map[string, *client]]
}

func (u *users) add(c *client) {
	if c.User == "" {
		return
	}
	connections, known := u.byName.Get(c.User)
	if !known {
		connections = new(btree.Map[string, *client])
		u.byName.Set(c.User, connections)
	}
	connections.Set(c.ClientID, c)
}

func (u *users) remove(c *client) {
	if connections, known := u.byName.Get(c.User); known {
		// Word of a client's new connection may come before word that the old has gone.
		if listed, _ := connections.Get(c.ClientID); listed != c {
			return
		}
		if connections.Delete(c.ClientID); connections.Len() == 0 {
			u.byName.Delete(c.User)
		}
	}
}

// Users lists, by name, the users that have a connection.
func (b *Broker) Users(query api.UserQuery) api.Page[api.User] {
	return pageOf(b, &b.users.byName, query.Paging, func(_ *Worker, name string, connections *btree.Map[string, *client]) (api.User, bool) {
		if !strings.Contains(name, query.Search) {
			return api.User{}, false
		}
		return b.describeUser(name, connections, query.Connections), true
	})
}

// User lists one user's connections.
func (b *Broker) User(name string) (user api.User, err error) {
	b.sharing(func(*Worker) {
		if connections, known := b.users.byName.Get(name); known {
			user = b.describeUser(name, connections, api.MaxUserConnections)
		} else {
			err = notFound("user %q has no connection", name)
		}
	})
	return user, err
}

func (b *Broker) describeUser(name string, connections *btree.Map[string, *client], most int) api.User {
	user := api.User{Name: name, Count: connections.Len()}
	connections.Scan(func(id string, c *client) bool {
		user.Connections = append(user.Connections, api.Connection{Client: id, Node: b.nodeOf(c), Address: showAddress(c.address())})
		return len(user.Connections) < most
	})
	return user
}

func (b *Broker) nodeOf(c *client) string {
	if c.ghost != nil {
		return hostOf(c.ghost.link.member)
	}
	return b.hostName()
}
