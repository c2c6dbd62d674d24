package store

import (
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
)

func TestLargePayloadIsStoredOnceUntilItsLastUse(t *testing.T) {
	const payloadBytes = 1 << 20
	disk := smallDisk()
	s, m := open(t, Options{FS: disk}), numbered(1, payloadBytes)
	commit(t, s, func(b *Batch) {
		b.PutRetained(m, 0)
		for key := range session.Key(40) {
			each := &session.Session{Key: key}
			if entry := (session.Entry{Message: m, QoS: 1}); key%2 == 0 {
				each.Queue.Push(&entry)
			} else {
				each.Window.Add(&entry, nil)
			}
			save(b, each)
		}
	})
	check(t, s.Close())
	s = open(t, Options{FS: disk})
	tidyUntil(t, s, "one copy on disk", func() bool { return folderBytes(disk) < 2*payloadBytes })

	sessions := loadSessions(t, s)
	shared := retainedOn(t, s, m.Topic)
	wantEqual(t, shared, m)
	commit(t, s, func(b *Batch) { b.DeleteRetained(m.Topic, m.Size()) })
	for i, saved := range sessions {
		wantEqual(t, countKeys(t, s, kindBlob), 1)
		each := &saved.Session
		entries, err := drain(s, each)
		check(t, err)
		if each.Window.Len() > 0 {
			entries = append(entries, each.Window.Flights()[0].Entry)
			each.Window.Remove(0)
		}
		if len(entries) != 1 || entries[0].Message != shared {
			t.Fatalf("session %d does not share the message in memory", each.Key)
		}
		commit(t, s, func(b *Batch) {
			if i%4 < 2 {
				b.DeleteSession(each.Key)
			} else {
				save(b, each)
			}
		})
		tidyAll(t, s)
	}
	wantEqual(t, countKeys(t, s, kindBlob)+countKeys(t, s, kindCount), 0)
}

func TestRetainedReplacedWithinABatch(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	var replacedSize int64
	var seq uint64
	const large, little, none = 5000, 10, -1
	for _, sizes := range [][]int{{large}, {large, large}, {little, large}, {none, large, little}, {large, none}, {large}, {none}} {
		commit(t, s, func(b *Batch) {
			for _, size := range sizes {
				if seq++; size == none {
					b.DeleteRetained("jobs/a", replacedSize)
					replacedSize = 0
					continue
				}
				m := numbered(seq, size)
				b.PutRetained(m, replacedSize)
				replacedSize = m.Size()
			}
		})
		wantEqual(t, countKeys(t, s, kindBlob), int(replacedSize/large))
	}
	wantNothingStored(t, s)
}

func TestMessagesWithoutAnIDKeepTheirOwnPayloads(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	first, second := numbered(0, 5000), numbered(0, 6000)
	second.Topic = "other"
	commit(t, s, func(b *Batch) {
		b.PutRetained(first, 0)
		b.PutRetained(second, 0)
	})
	wantEqual(t, retainedOn(t, s, "other"), second)
}
