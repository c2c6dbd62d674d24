package consolidate

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// joinHalves makes each split session whole, as its nodes would have.
func (s *sessions) joinHalves() {
	for id, j := range s.journeys {
		client := j.last()
		if client.isStub() || !client.Session.Half.Client {
			continue
		}
		other := s.journeys[client.Session.Half.Other]
		if other == nil || other.last().isStub() || other.last().Session.Half.Other != id {
			continue
		}
		queue := other.last()
		queue.Session.TakeClient(&client.Session)
		queue.Session.Half, queue.Subscriptions = session.Half{}, client.Subscriptions
		queue.Standing = new(succession.Joined(*queue.Standing, *client.Standing))
		other.client = client
		delete(s.journeys, id)
	}
}
