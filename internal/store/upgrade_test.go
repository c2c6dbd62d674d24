package store

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

const format1Line = "HeirMQ data format 1\n"

// format1Disk has a backlog of ten messages. A store that is not replicated has nothing that format 1 lacks.
func format1Disk(t *testing.T) *vfs.MemFS {
	t.Helper()
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	enqueue(t, s, &session.Session{Key: 1}, 1, 11, 5, 100)
	check(t, s.Close())
	check(t, s.folder.replace(formatName, []byte(format1Line)))
	return disk
}

func TestFolderOfFormat1IsMarkedAsFormat2(t *testing.T) {
	disk := recordCrashes(format1Disk(t))
	crashes := disk.during(func() { open(t, Options{FS: disk}) })
	wantEqual(t, string(readFile(t, powerCut(disk.disk), testDir+"/FORMAT")), "HeirMQ data format 2\n")
	for _, remains := range crashes {
		s := open(t, Options{FS: remains})
		wantBacklog(t, s, 10, 100)
		check(t, s.Close())
		wantEqual(t, readFile(t, remains, testDir+"/FORMAT"), formatLine())
	}
}

func TestDamagedFolderOfFormat1KeepsItsFormat(t *testing.T) {
	disk := format1Disk(t)
	check(t, disk.Remove(filesLike(disk, "MANIFEST-")[0]))
	if _, err := Open(Options{Dir: testDir, FS: disk}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	wantEqual(t, string(readFile(t, disk, testDir+"/FORMAT")), format1Line)
}
