package store

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const testDir = "/var/data"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small makes a disk claim a size at which little data is enough to fill memtables.
func small(disk *vfs.MemFS) *vfs.MemFS {
	disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 32 << 20, AvailBytes: 32 << 20})
	return disk
}

func smallDisk() *vfs.MemFS { return small(vfs.NewCrashableMem()) }

// powerCut returns what a disk would hold with nothing unsynced left.
func powerCut(disk *vfs.MemFS) *vfs.MemFS { return small(disk.CrashClone(vfs.CrashCloneCfg{})) }

// killed returns what a disk would hold if only the process were gone.
func killed(disk *vfs.MemFS) *vfs.MemFS {
	return small(disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
}

func open(t testing.TB, options Options) *Store {
	t.Helper()
	if options.Dir == "" {
		options.Dir = testDir
	}
	s, err := Open(options)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func commit(t testing.TB, s *Store, fill func(*Batch)) {
	t.Helper()
	b := s.NewBatch()
	fill(b)
	check(t, s.Commit(b))
}

// noise is a payload that does not compress, and depends only on seed and size.
func noise(seed uint64, size int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

func numbered(seq uint64, payloadBytes int) *message.Message {
	m := message.Message{Topic: "jobs/a", Payload: noise(seq, payloadBytes), Publisher: "sender", QoS: 1}
	return m.Keep(message.ID{Shard: 7, Seq: seq})
}

func save(b *Batch, each *session.Session) {
	b.PutRecord(each.Key, &each.Record, nil)
	each.Save(b, &session.Progress{}, 0)
}

// enqueue stores the messages numbered from first up to end, perCommit at a time.
func enqueue(t testing.TB, s *Store, to *session.Session, first, end uint64, perCommit, payloadBytes int) {
	t.Helper()
	for seq := first; seq < end; {
		for range min(uint64(perCommit), end-seq) {
			to.Queue.Push(&session.Entry{Message: numbered(seq, payloadBytes), QoS: 1})
			seq++
		}
		commit(t, s, func(b *Batch) { save(b, to) })
	}
}

// peek pages in what it takes to see a queue's first entry.
func peek(s *Store, from *session.Session) (*session.Entry, error) {
	for {
		entry, stored := from.Queue.Peek()
		if !stored {
			return entry, nil
		}
		for _, page := range from.Queue.WantPages(nil, false) {
			entries, err := s.ReadPage(session.LaneID{Session: from.Key, Lane: page.Lane}, page.From, page.End)
			if err != nil {
				return nil, err
			}
			from.Queue.Load(page, entries)
		}
	}
}

func drain(s *Store, from *session.Session) (entries []session.Entry, _ error) {
	for {
		if entry, err := peek(s, from); entry == nil {
			return entries, err
		}
		entries = append(entries, from.Queue.Pop())
	}
}

func loadSessions(t testing.TB, s *Store) (sessions []*Saved) {
	t.Helper()
	_, err := s.Load(Visitor{Session: func(saved *Saved) error {
		sessions = append(sessions, saved)
		return nil
	}})
	check(t, err)
	return sessions
}

// wantBacklog wants one session, with the messages numbered 1 to count.
func wantBacklog(t testing.TB, s *Store, count, payloadBytes int) {
	t.Helper()
	sessions := loadSessions(t, s)
	if len(sessions) != 1 {
		t.Fatalf("%d sessions, want 1", len(sessions))
	}
	entries, err := drain(s, &sessions[0].Session)
	check(t, err)
	wantNumbered(t, entries, count, payloadBytes)
}

func wantNumbered(t testing.TB, entries []session.Entry, count, payloadBytes int) {
	t.Helper()
	if len(entries) != count {
		t.Fatalf("%d messages, want %d", len(entries), count)
	}
	for i, entry := range entries {
		if seq := uint64(i + 1); entry.Message.ID.Seq != seq || !bytes.Equal(entry.Message.Payload, noise(seq, payloadBytes)) {
			t.Fatalf("message %d is wrong, and has the number %d", seq, entry.Message.ID.Seq)
		}
	}
}

// hurriedTidy is Tidy without its rest.
func hurriedTidy(s *Store) (bool, error) {
	s.garbage.emptiedAt = time.Time{}
	return s.Tidy()
}

func tidyAll(t testing.TB, s *Store) (steps int) {
	t.Helper()
	for more := true; more; steps++ {
		var err error
		more, err = hurriedTidy(s)
		check(t, err)
	}
	return steps
}

// tidyUntil does all that an idle broker does, until something has come of it.
func tidyUntil(t testing.TB, s *Store, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never came about: %s", what)
		}
		tidyAll(t, s)
	}
}

func countKeys(t testing.TB, s *Store, of kind) (count int) {
	t.Helper()
	check(t, s.scanKind(of, func(decoder, []byte) error {
		count++
		return nil
	}))
	return count
}

func wantNothingStored(t testing.TB, s *Store) {
	t.Helper()
	for of := kindRow; of <= kindReferrer; of++ {
		if count := countKeys(t, s, of); count > 0 && of != kindCommitRecord {
			t.Errorf("%d keys of kind %d are left", count, of)
		}
	}
}

// files returns the paths of the files under a folder, in order.
func files(disk vfs.FS, dir string) (paths []string) {
	names, _ := disk.List(dir)
	slices.Sort(names)
	for _, name := range names {
		path := disk.PathJoin(dir, name)
		if info, err := disk.Stat(path); err == nil && info.IsDir() {
			paths = append(paths, files(disk, path)...)
		} else if err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func filesLike(disk vfs.FS, part string) []string {
	return slices.DeleteFunc(files(disk, testDir), func(path string) bool { return !strings.Contains(path, part) })
}

func folderBytes(disk vfs.FS) (size uint64) {
	for _, path := range files(disk, testDir) {
		if info, err := disk.Stat(path); err == nil {
			size += uint64(info.Size())
		}
	}
	return size
}

func readFile(t testing.TB, disk vfs.FS, path string) []byte {
	t.Helper()
	file, err := disk.Open(path)
	check(t, err)
	data, err := io.ReadAll(file)
	check(t, err)
	check(t, file.Close())
	return data
}

func writeFile(t testing.TB, disk vfs.FS, path string, data []byte) {
	t.Helper()
	file, err := disk.Create(path, vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = file.Write(bytes.Clone(data))
	check(t, err)
	check(t, file.Close())
}

// A logBuffer collects log lines from any goroutine.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *logBuffer) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}

func retainedOn(t testing.TB, s *Store, topic string) *message.Message {
	t.Helper()
	item := retained.Item{Topic: topic}
	check(t, s.ReadRetained(&item))
	return item.Message
}
