package store

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func wantControlFile(t *testing.T, file ControlFile, anyOf ...string) {
	t.Helper()
	if data, err := file.Read(); err != nil || !slices.Contains(anyOf, string(data)) {
		t.Fatalf("read %q, %v; want one of %q", data, err, anyOf)
	}
}

func TestControlFilesAreApartAndKeepTheirFormat(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	file := s.ControlFile("a/b")
	if data, err := file.Read(); data != nil || err != nil {
		t.Fatalf("before the first write: %q, %v", data, err)
	}
	check(t, file.Write([]byte("123456789")))
	check(t, s.ControlFile("other").Write([]byte("other")))
	check(t, s.Close())
	wantControlFile(t, file, "123456789")
	wantControlFile(t, open(t, Options{FS: disk}).ControlFile("other"), "other")
	wantEqual(t, string(readFile(t, disk, testDir+"/CONTROL-a%2Fb")), "123456789\xcb\xf4\x39\x26")
}

func TestControlFileOfAnotherClusterIsNotTakenForADraft(t *testing.T) {
	s := open(t, Options{FS: smallDisk()})
	check(t, s.ControlFile("plant.draft").Write([]byte("first")))
	check(t, s.ControlFile("plant").Write([]byte("second")))
	wantControlFile(t, s.ControlFile("plant.draft"), "first")
}

func TestCrashLeavesTheOldControlFileOrTheNew(t *testing.T) {
	disk := recordCrashes(smallDisk())
	file := open(t, Options{FS: disk, Async: true}).ControlFile("test")
	old := ""
	for _, content := range []string{string(noise(1, 20<<10)), "shorter"} {
		for _, remains := range disk.during(func() { check(t, file.Write([]byte(content))) }) {
			wantControlFile(t, open(t, Options{FS: remains}).ControlFile("test"), old, content)
		}
		wantControlFile(t, open(t, Options{FS: powerCut(disk.disk)}).ControlFile("test"), content)
		old = content
	}
}

func TestControlFileReportsEachFault(t *testing.T) {
	original := smallDisk()
	check(t, open(t, Options{FS: original}).ControlFile("test").Write([]byte("old")))
	for passes := int64(0); ; passes++ {
		disk, f := killed(original), &fault{matches: func(op errorfs.Op) bool { return op.Kind != errorfs.OpFileClose }}
		f.passes.Store(passes)
		failing := ControlFile{folder: &folder{fs: errorfs.Wrap(disk, errorfs.InjectorFunc(f.inject)), dir: testDir}, name: controlPrefix + "test"}
		if err := failing.Write([]byte("new")); errors.Is(err, syscall.EIO) != f.struck() {
			t.Fatalf("after %d operations: %v", passes, err)
		}
		wantControlFile(t, open(t, Options{FS: disk}).ControlFile("test"), "old", "new")
		if !f.struck() {
			return
		}
	}
}

func TestDamagedControlFileIsRefused(t *testing.T) {
	disk := smallDisk()
	file, path := open(t, Options{FS: disk}).ControlFile("test"), testDir+"/CONTROL-test"
	check(t, file.Write([]byte(`{"id":1}`)))
	whole := readFile(t, disk, path)
	for at := range whole {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 1
		for _, content := range [][]byte{flipped, whole[:at], make([]byte, at)} {
			writeFile(t, disk, path, content)
			if data, err := file.Read(); !errors.Is(err, ErrDamaged) {
				t.Errorf("%q was read as %q, %v", content, data, err)
			}
		}
	}
}
