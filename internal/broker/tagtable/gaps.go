package tagtable

import (
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// maxGaps bounds the publishers that are remembered.
	maxGaps = 100_000
	// gapTopics is how many of a publisher's missed topics are.
	gapTopics = 4
)

// Gaps remembers the publishers whose messages match a tagged filter by topic, and
// reach no tagged subscriber. It is safe for concurrent use.
type Gaps struct {
	mu   sync.Mutex
	byID btree.Map[string, Gap]
}

// A Gap is what one publisher has missed.
type Gap struct {
	// Topics has the latest first, and may end in empty ones.
	Topics   [gapTopics]string
	Last     message.Time
	Messages uint64
}

// Note counts a message. It does not keep the topic's memory.
func (g *Gaps) Note(publisher, topic string, now message.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	seen, known := g.byID.Get(publisher)
	if !known && g.byID.Len() == maxGaps {
		g.byID.PopMin()
	}
	if i := slices.Index(seen.Topics[:], topic); i < 0 {
		copy(seen.Topics[1:], seen.Topics[:])
		seen.Topics[0] = strings.Clone(topic)
	} else {
		seen.Topics[0], seen.Topics[i] = seen.Topics[i], seen.Topics[0]
	}
	g.byID.Set(publisher, Gap{Topics: seen.Topics, Last: now, Messages: seen.Messages + 1})
}

// Ascend visits the gaps by client id, from any id on, until visit returns false.
func (g *Gaps) Ascend(from string, visit func(string, Gap) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byID.Ascend(from, visit)
}
