package sys

import (
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func TestLoadsAreTheSameAtAnyInterval(t *testing.T) {
	for _, interval := range []time.Duration{100 * time.Millisecond, 10 * time.Second, time.Minute} {
		now, totals, published := message.Time(1), stats.Totals{}, map[string]string{}
		r := NewReporter(now)
		// run reports for some minutes, with so many messages in each, and checks the three averages.
		run := func(minutes int, rate uint64, want string) {
			steps := uint64(time.Minute / interval)
			for range uint64(minutes) * steps {
				now, totals.MessagesReceived = now.Add(interval), totals.MessagesReceived+rate/steps
				for range 2 { // a reload reports again at once
					r.Report(now, "", totals, func(m *message.Message) { published[m.Topic] = string(m.Payload) })
				}
			}
			const name = "$SYS/broker/load/publish/received/"
			if got := strings.Join([]string{published[name+"1min"], published[name+"5min"], published[name+"15min"]}, " "); got != want {
				t.Errorf("every %s: got %s, want %s", interval, got, want)
			}
		}
		run(1, 600, "379.27 108.76 38.70") // 600 × (1 − e^(−1/minutes))
		run(1, 0, "139.53 89.05 36.20")
	}
}

func TestOnlyWhatHasChangedIsPublishedAgain(t *testing.T) {
	r := NewReporter(1)
	r.Report(2, "", stats.Totals{}, func(*message.Message) {})
	var names []string
	r.Report(3, "", stats.Totals{SessionsExpired: 1}, func(m *message.Message) {
		if !strings.Contains(m.Topic, "/heap/") {
			names = append(names, m.Topic)
		}
	})
	if len(names) != 1 || names[0] != "$SYS/broker/clients/expired" {
		t.Errorf("got %q", names)
	}
}
