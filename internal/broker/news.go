package broker

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// tell sends news to the node of a client's newest session.
func (w *Worker) tell(news session.News) {
	if s := w.broker.Find(news.ClientID); s != nil && s.remote != nil {
		s.remote.Home.Tell(w, news)
	} else {
		w.Hear(news)
	}
}

// Hear gives news to a client's sessions on this node, under the exclusive state lock.
func (w *Worker) Hear(news session.News) {
	if news.Goodbye {
		w.noteReturn(news.ClientID, succession.Left)
	}
	s := w.broker.Find(news.ClientID)
	if s == nil || s.local == nil {
		return
	}
	c := s.local
	if news.Retry && !c.durable {
		c.makeDurable(w)
		c.TouchRecord(w)
	}
	if news.Parked != nil {
		for _, topic := range news.Parked {
			c.AddNotice(session.Notice{Topic: topic, ForClient: true})
		}
		c.TouchRecord(w)
		c.tellParked(w)
	}
}
