package admission

import (
	"hash/fnv"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A client that can reach no other node gets in after steerRefusals tries, or after steerTime.
const (
	steerRefusals = 2
	steerTime     = 10 * time.Second
)

// A ClientKey stands for a client id, and is the same on every node.
type ClientKey uint64

// KeyOf returns a client id's key. Two ids with one key cost at most a needless refusal.
func KeyOf(clientID string) ClientKey {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(clientID))
	return ClientKey(hash.Sum64())
}

// A steeredBatch is clients that are sent to other nodes, with the refusals that are left for each.
type steeredBatch struct {
	until    time.Time
	refusals map[ClientKey]int
}

// Steer has Screen send these clients to another node, a few times each and for a short time.
func (t *Table) Steer(clients []ClientKey, now time.Time) {
	batch := steeredBatch{until: now.Add(steerTime), refusals: make(map[ClientKey]int, len(clients))}
	for _, key := range clients {
		batch.refusals[key] = steerRefusals
	}
	t.sweepSteered(now)
	t.steered = append(t.steered, batch)
}

// EndSteering lets them all in again.
func (t *Table) EndSteering() { t.steered = nil }

func (t *Table) sweepSteered(now time.Time) {
	t.steered = slices.DeleteFunc(t.steered, func(batch steeredBatch) bool { return !now.Before(batch.until) })
}

func (t *Table) checkSteered(clientID string, now time.Time) *packet.Error {
	if len(t.steered) == 0 {
		return nil
	}
	key := KeyOf(clientID)
	for _, batch := range t.steered {
		if batch.refusals[key] > 0 && now.Before(batch.until) {
			batch.refusals[key]--
			return packet.Errorf(packet.UseAnotherServer, "the node has its share of the connections; use another")
		}
	}
	return nil
}
