package cluster

import (
	"context"
	"errors"
	"strings"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// mirrorBatchBytes keeps one script from holding Redis for long.
const mirrorBatchBytes = 128 << 10

// A mirror publishes the node's messages on Redis channels, in order.
type mirror struct {
	redis    *backplane.Client
	health   *health
	counters *counters
	backlog  backlog
}

func newMirror(redis *backplane.Client, health *health, counters *counters) *mirror {
	return &mirror{redis: redis, health: health, counters: counters, backlog: backlog{filled: NewSignal()}}
}

func (*mirror) activity() string { return "publishing on Redis channels" }

// Mirror publishes a copy of a payload on the Redis channel named as the topic.
// It never blocks: what does not fit the buffer is dropped and counted.
func (n *Node) Mirror(topic string, payload []byte) {
	// Like the payload, the topic may point into the caller's read buffer.
	message := backplane.Message{Channel: strings.Clone(topic), Payload: string(payload)}
	if backplane.Reserved(topic) || !n.mirror.backlog.add(message) {
		n.counters.channelDrops.Add(1)
	}
}

func (m *mirror) run(ctx context.Context, self backplane.Run) {
	for batch := uint64(1); ; batch++ {
		messages := m.backlog.peek(mirrorBatchBytes)
		if len(messages) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-m.backlog.filled:
				continue
			}
		}
		marker := markerOf(messages)
		if retry(ctx, func() error {
			err := m.redis.Publish(ctx, self, batch, marker, messages)
			// Any other failure affects Redis as a whole, and is reported by those who need it more.
			if err == nil || errors.Is(err, backplane.ErrUnfit) {
				m.health.report(m, err)
			}
			return err
		}) != nil {
			return
		}
		m.counters.mirrored.Add(uint64(len(messages)))
		m.backlog.drop(len(messages))
	}
}

func (m *mirror) flush(ctx context.Context) {
	poll(ctx, func() bool { return len(m.backlog.peek(1)) == 0 })
}

func (m *mirror) abandon() { m.counters.channelDrops.Add(m.backlog.close()) }
