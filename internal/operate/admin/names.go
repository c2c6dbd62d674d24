package admin

import (
	"net/http"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// checkClientID refuses an id under which no client can connect. It is not for calls that
// only clear something, since that may have been set while the id was allowed.
func (c *call) checkClientID(id string) error {
	if strings.ContainsRune(id, 0) { // which no setting allows
		return api.Problemf(http.StatusBadRequest, "%.80q is not a client id, since it holds U+0000", id)
	}
	if !packet.HasControl(id) || c.allowsControls() {
		return nil
	}
	return api.Problemf(http.StatusBadRequest, "the client id %.80q holds a control character or a noncharacter, and allow-control-characters is off", id)
}

// checkVisible hides the sessions that hold dead letters from every route about a client.
// Ending one, or naming a successor for it, would lose them.
func (c *call) checkVisible(r route) error {
	if strings.HasPrefix(r.path, "/api/v1/clients/") && strings.HasPrefix(c.id, session.DeadLetterPrefix) {
		return api.Problemf(http.StatusNotFound, "there is no client %.80q, since ids that begin with %s are reserved", c.id, session.DeadLetterPrefix)
	}
	return nil
}

// checkTagged is checkClientID for the clients that are given tags.
func (c *call) checkTagged(rows ...tag.Row) error {
	for _, row := range rows {
		if row.Tags.Empty() {
			continue
		}
		if err := c.checkClientID(row.Client); err != nil {
			return err
		}
	}
	return nil
}
