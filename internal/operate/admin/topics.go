package admin

import (
	"cmp"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/operate/watch"
)

const maxWatches = 16

func publish(c *call) error {
	publication, err := readBody[api.Publication](c)
	if err != nil {
		return err
	}
	note(c, "topic", publication.Topic)
	note(c, "bytes", len(publication.Payload))
	note(c, "retain", publication.Retain)
	if publication.From != "" {
		note(c, "from", publication.From)
	}
	return c.broker().PublishForOperator(c.Context(), publication)
}

func (s *Server) watch(c *call) error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	defer s.watches.Add(-1)
	if s.watches.Add(1) > maxWatches {
		return api.Problemf(http.StatusConflict, "%d watches at once are the limit", maxWatches)
	}
	return watch.Run(c.Context(), s.options.Dial, cmp.Or(filter, "#"), sendLines[api.Sample](c))
}
