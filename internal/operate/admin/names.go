package admin

import (
	"net/http"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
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
