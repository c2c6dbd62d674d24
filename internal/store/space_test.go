package store

import (
	"log/slog"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// A limitedDisk has a size, some of which others may take.
type limitedDisk struct {
	vfs.FS
	totalBytes uint64
	takenBytes atomic.Uint64
}

func newLimitedDisk(totalBytes uint64) *limitedDisk {
	disk := &limitedDisk{totalBytes: totalBytes}
	disk.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && disk.freeBytes() == 0 {
			return syscall.ENOSPC
		}
		return nil
	}))
	return disk
}

func (d *limitedDisk) freeBytes() uint64 {
	return d.totalBytes - min(d.totalBytes, d.takenBytes.Load()+folderBytes(d.Unwrap()))
}

func (d *limitedDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: d.totalBytes, AvailBytes: d.freeBytes()}, nil
}

func TestFullDiskCanStillBeDrained(t *testing.T) {
	var log logBuffer
	disk := newLimitedDisk(24 << 20)
	disk.takenBytes.Store(14 << 20)
	s := open(t, Options{FS: disk, Log: slog.New(slog.NewTextHandler(&log, nil))})
	each, next := &session.Session{Key: 1}, uint64(1)
	for ; !s.Full(); next += 20 {
		enqueue(t, s, each, next, next+20, 20, 3000)
	}
	wantEqual(t, log.count("the disk is full"), 1)

	for seq := uint64(1); seq < next; seq++ {
		_, err := peek(s, each)
		check(t, err)
		wantEqual(t, each.Queue.Pop().Message.ID.Seq, seq)
		if seq%50 == 0 || seq == next-1 {
			commit(t, s, func(b *Batch) { save(b, each) })
			tidyAll(t, s)
		}
	}
	tidyUntil(t, s, "room", func() bool { return !s.Full() })
	wantEqual(t, log.count("has room again"), log.count("the disk is full"))
}

func TestFullFollowsWhatOthersTake(t *testing.T) {
	disk := newLimitedDisk(24 << 20)
	disk.takenBytes.Store(22 << 20)
	s := open(t, Options{FS: disk})
	wantEqual(t, s.Full(), true)
	disk.takenBytes.Store(0)
	tidyUntil(t, s, "room", func() bool { return !s.Full() })
	disk.takenBytes.Store(22 << 20)
	tidyUntil(t, s, "a full disk", s.Full)
}

func TestSpaceComesBackWhileIdle(t *testing.T) {
	const totalBytes = 4 << 20
	for name, test := range map[string]struct {
		payloadBytes int
		remove       func(*Batch, *session.Session)
		restart      bool
	}{
		"purge":            {200, purge, false},
		"purge of blobs":   {20000, purge, false},
		"deletion":         {2000, deleteSession, false},
		"purge, restarted": {2000, purge, true},
		"blobs, restarted": {5000, deleteSession, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := smallDisk()
			s, each := open(t, Options{FS: disk}), &session.Session{Key: 1}
			enqueue(t, s, each, 1, uint64(totalBytes/test.payloadBytes), 100, test.payloadBytes)
			tidyUntil(t, s, "a count of the backlog", func() bool { return s.DiskBytes() > totalBytes*9/10 })
			commit(t, s, func(b *Batch) { test.remove(b, each) })
			if test.restart {
				disk = powerCut(disk)
				s = open(t, Options{FS: disk})
				loadSessions(t, s)
			}
			tidyUntil(t, s, "a small folder", func() bool { return max(folderBytes(disk), s.DiskBytes()) < totalBytes/20 })
		})
	}
}

func purge(b *Batch, each *session.Session) {
	each.Queue.Clear()
	save(b, each)
}

func deleteSession(b *Batch, each *session.Session) { b.DeleteSession(each.Key) }

func TestLongQueueIsPurgedUnreadAndAlone(t *testing.T) {
	for _, remove := range []func(*Batch, *session.Session){purge, deleteSession} {
		s := open(t, Options{FS: smallDisk()})
		before, long, behind := &session.Session{Key: 1}, &session.Session{Key: 2}, &session.Session{Key: 3}
		enqueue(t, s, before, 1, 11, 5, 10)
		enqueue(t, s, long, 1, 20001, 10, 10)
		enqueue(t, s, behind, 1, 11, 5, 10)
		commit(t, s, func(b *Batch) { remove(b, long) })
		wantEqual(t, tidyAll(t, s), 1)
		wantEqual(t, countKeys(t, s, kindRun), 4)
		for _, other := range []*session.Session{before, behind} {
			entries, err := drain(s, other)
			check(t, err)
			wantNumbered(t, entries, 10, 10)
		}
	}
}
