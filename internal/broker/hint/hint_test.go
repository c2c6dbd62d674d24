package hint

import (
	"log/slog"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

type counter struct {
	now   message.Time
	lines int
}

func (c *counter) Now() message.Time                    { return c.now }
func (c *counter) Log(slog.Level, string, ...slog.Attr) { c.lines++ }

func TestAnUnknownPrefixIsToldOnceInAnInterval(t *testing.T) {
	log, out := NewLog(), counter{now: 1}
	for _, step := range []struct {
		wait  time.Duration
		topic string
		lines int
	}{
		{0, "a", 0},
		{0, "$SYS/a", 0},
		{0, "$delayed/a", 1},
		{hintInterval - time.Second, "$delayed/b", 0},
		{0, "$queue/a", 1},
		{2 * time.Second, "$delayed/a", 1},
	} {
		out.now, out.lines = out.now.Add(step.wait), 0
		if log.Topic(&out, "c", step.topic); out.lines != step.lines {
			t.Errorf("%+v logged %d lines", step, out.lines)
		}
	}
}
