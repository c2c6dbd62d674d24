package store

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// shared is a new message of the store's own shard.
func shared(s *Store, seq uint64, payloadBytes int) *message.Message {
	m := numbered(seq, payloadBytes)
	m.ID.Shard, m.Shared = s.Shard(), true
	return m
}

func newSessions(count int) (sessions []*session.Session) {
	for key := range session.Key(count) {
		sessions = append(sessions, &session.Session{Key: key + 1})
	}
	return sessions
}

func broadcast(t testing.TB, s *Store, to []*session.Session, messages ...*message.Message) {
	t.Helper()
	commit(t, s, func(b *Batch) {
		for _, each := range to {
			for _, m := range messages {
				each.Queue.Push(&session.Entry{Message: m, QoS: 1})
			}
			save(b, each)
		}
	})
}

// countStored tells how often some bytes are in the store's records.
func countStored(t *testing.T, s *Store, part []byte) (count int) {
	t.Helper()
	check(t, s.scan(nil, nil, func(_, value []byte) (bool, error) {
		count += bytes.Count(value, part)
		return true, nil
	}))
	return count
}

func TestSharedMessageIsStoredOnceUntilItsLastUse(t *testing.T) {
	for _, size := range []int{smallBytes, 1000, 3 * blobThresholdBytes} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			disk := smallDisk()
			s := open(t, Options{FS: disk})
			m := shared(s, 1, size)
			m.Topic, m.Publisher, m.Properties = string(noise(2, size)), string(noise(3, size)), noise(4, size)
			wantStored := func(times int) {
				t.Helper()
				for _, part := range [][]byte{m.Payload, []byte(m.Topic), []byte(m.Publisher), m.Properties} {
					wantEqual(t, countStored(t, s, part), times)
				}
			}
			broadcast(t, s, newSessions(12), m)
			s = open(t, Options{FS: powerCut(disk)})

			// Each pages it in and stores it again, in a commit of its own.
			sessions := loadSessions(t, s)
			for i, saved := range sessions {
				each := &saved.Session
				entry, err := peek(s, each)
				check(t, err)
				wantEqual(t, entry.Message, m)
				switch i % 3 {
				case 0:
					each.Queue.SetAside()
				case 1:
					each.Window.Add(new(each.Queue.Pop()), &session.Loan{Origin: 99})
				default:
					each.Queue.Return([]session.Entry{each.Queue.Pop()})
				}
				commit(t, s, func(b *Batch) { save(b, each) })
				tidyAll(t, s)
			}
			for _, saved := range sessions {
				wantStored(1)
				commit(t, s, func(b *Batch) { b.DeleteSession(saved.Session.Key) })
				tidyAll(t, s)
			}
			wantStored(0)
			wantNothingStored(t, s)
			wantEqual(t, len(s.inFlight)+len(s.referrers), 0)
		})
	}
}

func TestSmallSharedMessageIsCopiedOnlyAFewTimes(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	sessions, forTwo, forAll := newSessions(100), shared(s, 1, 20), shared(s, 2, 20)
	broadcast(t, s, sessions[:2], forTwo)
	wantEqual(t, countKeys(t, s, kindShared)+countKeys(t, s, kindTally)+countKeys(t, s, kindReferrer), 0)
	broadcast(t, s, sessions, forAll)
	few := 1 + int(copiesBytes/copiedBytes(forAll))
	wantEqual(t, countStored(t, s, forAll.Payload), few)

	for _, each := range sessions[2:] {
		_, err := peek(s, each)
		check(t, err)
		each.Queue.SetAside()
		commit(t, s, func(b *Batch) { save(b, each) })
	}
	tidyAll(t, s)
	wantEqual(t, countStored(t, s, forAll.Payload), few)
}

func TestMessageForOneSessionIsStoredInItsRun(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	enqueue(t, s, &session.Session{Key: 1}, 1, 10, 3, 1000)
	wantEqual(t, countKeys(t, s, kindShared)+countKeys(t, s, kindTally)+countKeys(t, s, kindReferrer), 0)
}

// A backlog of this length would be freed unread, if the session had no references.
func TestLongBacklogReleasesItsSharedMessages(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		disk := smallDisk()
		s := open(t, Options{FS: disk})
		sessions := newSessions(2)
		enqueue(t, s, sessions[0], 1, rangePositions, 2000, 100)
		broadcast(t, s, sessions, shared(s, rangePositions, 1000), shared(s, rangePositions+1, 1000))
		commit(t, s, func(b *Batch) {
			for _, each := range sessions {
				each.Queue.Clear()
				if save(b, each); deleted {
					b.DeleteSession(each.Key)
				}
			}
		})
		s = open(t, Options{FS: powerCut(disk)})
		wantEqual(t, countKeys(t, s, kindShared), 2)
		tidyAll(t, s)
		wantEqual(t, countKeys(t, s, kindShared)+countKeys(t, s, kindTally)+countKeys(t, s, kindRun), 0)
	}
}

func TestCopyBytesCoversWhatAReferenceAddsToABatch(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	const sessions, messages = 1000, 10
	b, entries := s.NewBatch(), make([]session.Entry, messages)
	for i := range entries {
		entries[i] = session.Entry{Message: shared(s, uint64(1+i), 3000), QoS: 1}
	}
	for key := range session.Key(sessions) {
		b.AppendLane(session.LaneID{Session: key}, messages, entries)
	}
	m := entries[0].Message
	if each := int64(b.writes.Len() / (sessions * messages)); each > CopyBytes(m) || CopyBytes(m) > m.Size()/10 {
		t.Errorf("a copy adds %d bytes, and counts as %d", each, CopyBytes(m))
	}
}

func TestReadersShareAMessageAndTheStoreLetsItGo(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	sessions := newSessions(2)
	broadcast(t, s, sessions, shared(s, 1, 1000))
	first, err := drain(s, sessions[0])
	check(t, err)
	second, err := drain(s, sessions[1])
	check(t, err)
	if first[0].Message != second[0].Message {
		t.Error("each session has a copy in memory")
	}
	tidyUntil(t, s, "the message to be forgotten", func() bool { return s.recent.find(first[0].Message.ID) == nil })
}

func TestWindowsShareTheirMessagesAndHistoriesAfterAStart(t *testing.T) {
	const count = recentSmall + 10
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	history := &session.History{Failures: 1, Cause: "the connection was lost"}
	commit(t, s, func(b *Batch) {
		for _, each := range newSessions(2) {
			for seq := range uint64(count) {
				each.Window.Add(&session.Entry{Message: shared(s, seq+1, smallBytes), QoS: 1, History: history}, nil)
			}
			save(b, each)
		}
	})
	s = open(t, Options{FS: powerCut(disk)})
	wantEqual(t, countStored(t, s, []byte(history.Cause)), 2)
	sessions := loadSessions(t, s)
	first, second := sessions[0].Session.Window.Flights(), sessions[1].Session.Window.Flights()
	wantEqual(t, len(first), count)
	wantEqual(t, first[0].History, history)
	for i := range first {
		if first[i].Message != second[i].Message || first[i].History != first[0].History {
			t.Fatalf("flight %d has a copy of its own", i)
		}
	}
}

func TestMissingSharedMessageOrTallyIsDamage(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	sessions, m := newSessions(2), shared(s, tallySlots, 1000)
	broadcast(t, s, sessions, m)
	commit(t, s, func(b *Batch) {
		b.delete(s.keys.byID(nil, kindShared, m.ID), 0)
		b.delete(s.keys.byID(nil, kindTally, m.ID), 0)
		b.DeleteSession(sessions[1].Key)
	})
	if _, err := drain(s, sessions[0]); !errors.Is(err, ErrDamaged) {
		t.Errorf("reading gave %v", err)
	}
	if _, err := hurriedTidy(s); !errors.Is(err, ErrDamaged) {
		t.Errorf("freeing gave %v", err)
	}
}

// BenchmarkBacklogs stores 64,000 copies, and then pages them in and frees them, a session at a time.
func BenchmarkBacklogs(b *testing.B) {
	for _, shape := range []struct{ sessions, payloadBytes int }{{2, 64}, {2, 256}, {8, 64}, {8, 1024}, {320, 64}, {320, 1024}} {
		for _, hinted := range []bool{false, true} {
			b.Run(fmt.Sprintf("sessions=%d,bytes=%d,shared=%t", shape.sessions, shape.payloadBytes, hinted), func(b *testing.B) {
				s, seq := open(b, Options{Dir: b.TempDir(), Async: true}), uint64(0)
				sessions, messages := newSessions(shape.sessions), make([]*message.Message, 20)
				for b.Loop() {
					for range 64_000 / len(sessions) / len(messages) {
						for i := range messages {
							seq++
							messages[i] = shared(s, seq, shape.payloadBytes)
							messages[i].Shared = hinted
						}
						broadcast(b, s, sessions, messages...)
					}
					for _, each := range sessions {
						_, err := drain(s, each)
						check(b, err)
						commit(b, s, func(batch *Batch) { save(batch, each) })
						tidyAll(b, s)
					}
				}
			})
		}
	}
}
