package store

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

const (
	format1Line = "HeirMQ data format 1\n"
	format2Line = "HeirMQ data format 2\n"
	format3Line = "HeirMQ data format 3\n"
)

// olderDisk has a backlog of ten messages, and claims an older format. The folders that older
// releases really wrote are opened in package e2e.
func olderDisk(t *testing.T, line string) *vfs.MemFS {
	t.Helper()
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	enqueue(t, s, &session.Session{Key: 1}, 1, 11, 5, 100)
	check(t, s.Close())
	check(t, s.folder.replace(formatName, []byte(line)))
	return disk
}

func TestOlderFolderIsMarkedAsFormat4(t *testing.T) {
	for _, line := range []string{format1Line, format2Line, format3Line} {
		disk := recordCrashes(olderDisk(t, line))
		crashes := disk.during(func() { open(t, Options{FS: disk}) })
		wantEqual(t, string(readFile(t, powerCut(disk.disk), testDir+"/FORMAT")), "HeirMQ data format 4\n")
		for _, remains := range crashes {
			s := open(t, Options{FS: remains})
			wantBacklog(t, s, 10, 100)
			check(t, s.Close())
			wantEqual(t, readFile(t, remains, testDir+"/FORMAT"), formatLine())
		}
	}
}

func TestDamagedFolderOfFormat1KeepsItsFormat(t *testing.T) {
	disk := olderDisk(t, format1Line)
	check(t, disk.Remove(filesLike(disk, "MANIFEST-")[0]))
	if _, err := Open(Options{Dir: testDir, FS: disk}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	wantEqual(t, string(readFile(t, disk, testDir+"/FORMAT")), format1Line)
}
