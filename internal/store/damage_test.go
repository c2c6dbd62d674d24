package store

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

const backlogCount, backlogPayloadBytes = 120, 700

// killedStore returns a disk with a backlog spread over tables and one log, and
// the length of that log before its last commit.
func killedStore(t *testing.T) (disk *vfs.MemFS, lastCommitAt int) {
	disk = smallDisk()
	each := &session.Session{Key: 1}
	s := open(t, Options{FS: disk})
	s.guard.reuseBytes.Store(0)
	enqueue(t, s, each, 1, 31, 1, backlogPayloadBytes)
	check(t, s.db.Flush())
	enqueue(t, s, each, 31, backlogCount, 1, backlogPayloadBytes)
	lastCommitAt = len(readFile(t, disk, lastLog(disk)))
	enqueue(t, s, each, backlogCount, backlogCount+1, 1, backlogPayloadBytes)
	return killed(disk), lastCommitAt
}

func lastLog(disk vfs.FS) string { return slices.Max(filesLike(disk, ".log")) }

func contentsOf(t *testing.T, disk vfs.FS) map[string]string {
	all := map[string]string{}
	for _, path := range files(disk, testDir) {
		all[path] = string(readFile(t, disk, path))
	}
	return all
}

// refusedOrWhole opens a store that has been tampered with. It must be refused
// with its files unchanged, or report the damage when it is read, or be whole.
// Damage in a table may come to light only after the log has been moved to a
// table too, so then only the damaged file is sure to be as it was.
func refusedOrWhole(t *testing.T, disk *vfs.MemFS, path string) (refused bool) {
	t.Helper()
	before := contentsOf(t, disk)
	s, err := Open(Options{Dir: testDir, FS: disk})
	if err == nil {
		var entries []session.Entry
		_, err = s.Load(Visitor{Session: func(saved *Saved) (err error) {
			entries, err = drain(s, &saved.Session)
			return err
		}})
		if _ = s.Close(); err == nil {
			wantNumbered(t, entries, backlogCount, backlogPayloadBytes)
			return false
		}
	}
	if after := contentsOf(t, disk); after[path] != before[path] || !strings.HasSuffix(path, ".sst") && !maps.Equal(after, before) {
		t.Error("the files have changed")
	}
	if !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	return true
}

func TestMissingFileIsReported(t *testing.T) {
	original, _ := killedStore(t)
	needed := slices.Concat(filesLike(original, "FORMAT"), filesLike(original, "MANIFEST"),
		filesLike(original, "marker"), filesLike(original, ".sst"), []string{lastLog(original)})
	for _, path := range append(files(original, testDir), testDir+"/db") {
		t.Run(original.PathBase(path), func(t *testing.T) {
			disk := killed(original)
			check(t, disk.RemoveAll(path))
			if !refusedOrWhole(t, disk, path) && slices.Contains(needed, path) {
				t.Error("it was not missed")
			}
		})
	}
}

func TestDamageAnywhereIsReported(t *testing.T) {
	original, _ := killedStore(t)
	harms := map[string]func(data []byte, at int) []byte{
		"flipped": func(data []byte, at int) []byte { data[at] ^= 0x5a; return data },
		"zeroed":  func(data []byte, at int) []byte { clear(data[at:min(at+4096, len(data))]); return data },
		"cut":     func(data []byte, at int) []byte { return data[:at] },
	}
	for path, content := range contentsOf(t, original) {
		if content == "" || original.PathBase(path) == formatName {
			continue
		}
		for name, harm := range harms {
			for _, at := range []int{0, len(content) / 2, max(len(content)-50, 0)} {
				t.Run(fmt.Sprintf("%s %s at %d", original.PathBase(path), name, at), func(t *testing.T) {
					disk := killed(original)
					writeFile(t, disk, path, harm([]byte(content), at))
					if !refusedOrWhole(t, disk, path) && path == lastLog(original) {
						t.Error("it was not noticed")
					}
				})
			}
		}
	}
}

// Commits that follow a gap must not hide it, even with no sync marker to ask.
func TestCommitsMissingFromTheMiddle(t *testing.T) {
	disk := smallDisk()
	s, each := open(t, Options{FS: disk}), &session.Session{Key: 1}
	check(t, s.db.Flush())
	manifest := slices.Max(filesLike(disk, "/MANIFEST"))
	early := readFile(t, disk, manifest)
	enqueue(t, s, each, 1, 31, 1, backlogPayloadBytes)
	lost := lastLog(disk)
	check(t, s.db.Flush())
	enqueue(t, s, each, 31, 40, 1, backlogPayloadBytes)

	disk = killed(disk)
	writeFile(t, disk, manifest, early)
	check(t, disk.RemoveAll(lost))
	check(t, disk.Remove(testDir+"/"+syncMarkerName))
	if _, err := Open(Options{Dir: testDir, FS: disk}); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestTornEndIsNotDamage(t *testing.T) {
	original, lastCommitAt := killedStore(t)
	path := lastLog(original)
	whole := readFile(t, original, path)
	for kept := lastCommitAt; kept < len(whole); kept += 97 {
		for _, zeros := range []int{0, 5, 100 << 10} {
			disk := killed(original)
			writeFile(t, disk, path, append(slices.Clone(whole[:kept]), make([]byte, zeros)...))
			// The last commit was not synced, so the sync marker never told of it.
			position, _, err := readSyncMarker(&folder{fs: disk, dir: testDir})
			check(t, err)
			writeFile(t, disk, testDir+"/"+syncMarkerName, encodeSyncMarker(position-1))
			s := open(t, Options{FS: disk})
			wantBacklog(t, s, backlogCount-1, backlogPayloadBytes)
			check(t, s.Close())
		}
	}
	for _, path := range []string{path, slices.Max(filesLike(original, "/MANIFEST")), testDir + "/" + syncMarkerName} {
		for _, tail := range [][]byte{make([]byte, 4096), noise(1, 4096)} {
			disk := killed(original)
			writeFile(t, disk, path, append(readFile(t, disk, path), tail...))
			wantBacklog(t, open(t, Options{FS: disk}), backlogCount, backlogPayloadBytes)
		}
	}
}

func TestDamagedTableFooter(t *testing.T) {
	original, _ := killedStore(t)
	path := filesLike(original, ".sst")[0]
	for fromEnd := 1; fromEnd <= 64; fromEnd++ {
		disk, data := killed(original), readFile(t, original, path)
		data[len(data)-fromEnd] ^= 1
		writeFile(t, disk, path, data)
		if !refusedOrWhole(t, disk, path) {
			t.Errorf("a change %d bytes from the end was not noticed", fromEnd)
		}
	}
}

// Pages reach the disk in any order, so what was not synced may have holes.
func TestHoleInWhatAsyncHadNotSynced(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s, each := open(t, Options{FS: disk, Async: true}), &session.Session{Key: 1}
	enqueue(t, s, each, 1, 11, 1, 100)
	check(t, s.sync())
	path := lastLog(disk)
	synced := len(readFile(t, disk, path))
	enqueue(t, s, each, 11, 500, 1, 100)

	disk = killed(disk)
	data := readFile(t, disk, path)
	clear(data[synced:][:4096])
	writeFile(t, disk, path, data)
	wantBacklog(t, open(t, Options{FS: disk}), 10, 100)
}

func TestRemovingTheSyncMarkerAcceptsALoss(t *testing.T) {
	disk, lastCommitAt := killedStore(t)
	writeFile(t, disk, lastLog(disk), readFile(t, disk, lastLog(disk))[:lastCommitAt])
	wantEqual(t, refusedOrWhole(t, disk, lastLog(disk)), true)

	check(t, disk.Remove(testDir+"/"+syncMarkerName))
	var log logBuffer
	s := open(t, Options{FS: disk, Log: slog.New(slog.NewTextHandler(&log, nil))})
	wantBacklog(t, s, backlogCount-1, backlogPayloadBytes)
	wantEqual(t, log.count("level=WARN"), 1)
}

func TestDamageFoundLaterStopsTheStore(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	enqueue(t, s, &session.Session{Key: 1}, 1, 101, 100, backlogPayloadBytes)
	check(t, s.compact())
	check(t, s.Close())
	table := slices.MaxFunc(filesLike(disk, ".sst"), func(a, b string) int { return len(readFile(t, disk, a)) - len(readFile(t, disk, b)) })
	data := readFile(t, disk, table)
	data[len(data)/2]++
	writeFile(t, disk, table, data)

	s = open(t, Options{FS: disk})
	_, err := drain(s, &loadSessions(t, s)[0].Session)
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), disk.PathBase(table)) {
		t.Errorf("reading gave %v", err)
	}
	b := s.NewBatch()
	b.DeleteSession(1)
	if err := s.Commit(b); !errors.Is(err, ErrDamaged) {
		t.Errorf("committing gave %v", err)
	}
	if err := s.Close(); !errors.Is(err, ErrDamaged) {
		t.Errorf("closing gave %v", err)
	}
	wantEqual(t, readFile(t, disk, table), data)
}
