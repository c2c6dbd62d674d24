package store

import (
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// BenchmarkCommit is a busy broker's commit: each of 50 sessions has had its 16
// messages acknowledged, and been sent 16 more.
func BenchmarkCommit(b *testing.B) {
	const sessionCount, window = 50, 16
	for _, mode := range []string{"encode", "async", "sync"} {
		b.Run(mode, func(b *testing.B) {
			s := open(b, Options{Dir: b.TempDir(), Async: mode == "async"})
			sessions := make([]session.Session, sessionCount)
			entries := make([]session.Entry, sessionCount*window)
			for i := range entries {
				sessions[i/window].Key = session.Key(i / window)
				entries[i] = session.Entry{Message: numbered(uint64(i+1), 64), QoS: 1}
			}
			var scratch session.Progress
			b.ReportAllocs()
			for b.Loop() {
				batch := s.NewBatch()
				for i := range sessions {
					each := &sessions[i]
					for each.Window.Len() > 0 {
						each.Window.Remove(0)
					}
					for _, entry := range entries[i*window:][:window] {
						each.Window.Add(&entry, nil)
					}
					each.Save(batch, &scratch, 0)
				}
				if mode == "encode" {
					s.recycle(batch)
					continue
				}
				check(b, s.Commit(batch))
				_, err := s.Tidy()
				check(b, err)
			}
			b.ReportMetric(float64(b.N*len(entries))/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
