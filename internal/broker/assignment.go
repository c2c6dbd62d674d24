package broker

import (
	"encoding/json"
	"fmt"

	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/succession"
)

// An Assignment is a client's terms as an operator has set them. It outlives
// the client's sessions. Its JSON form is stored.
type Assignment struct {
	Declaration *succession.Declaration `json:"declaration,omitempty"`
	Offer       *succession.Offer       `json:"offer,omitempty"`
}

func (b *Broker) restoreRow(table store.Table, key string, value []byte) error {
	if table != store.TableAssignments {
		return fmt.Errorf("table %d is not known", table)
	}
	var assignment Assignment
	if err := json.Unmarshal(value, &assignment); err != nil {
		return fmt.Errorf("the operator's settings for client %q: %w", key, err)
	}
	b.estates.assigned[key] = assignment
	return nil
}
