package store

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
)

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	disk := smallDisk()
	check(t, disk.MkdirAll(testDir, folderMode))
	writeFile(t, disk, testDir+"/FORMAT", []byte("HeirMQ data format 27\r\nand more\r\n"))
	_, err := Open(Options{Dir: testDir, FS: disk})
	if !errors.Is(err, ErrNewerFormat) || !strings.Contains(err.Error(), "HeirMQ data format 27") {
		t.Errorf("got %v", err)
	}
	wantEqual(t, files(disk, testDir), []string{testDir + "/FORMAT"})
}

func TestSecondOpenIsRefused(t *testing.T) {
	const variable = "HEIRMQ_TEST_LOCKED_FOLDER"
	if dir := os.Getenv(variable); dir != "" {
		if _, err := Open(Options{Dir: dir}); !errors.Is(err, ErrInUse) {
			t.Fatalf("got %v", err)
		}
		return
	}
	dir := t.TempDir()
	s := open(t, Options{Dir: dir})
	names := []string{dir, dir + "/."}
	if link := filepath.Join(t.TempDir(), "link"); os.Symlink(dir, link) == nil {
		names = append(names, link)
	}
	for _, name := range names {
		if _, err := Open(Options{Dir: name}); !errors.Is(err, ErrInUse) {
			t.Errorf("opening %s gave %v", name, err)
		}
	}
	other := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	other.Env = append(os.Environ(), variable+"="+dir)
	if output, err := other.CombinedOutput(); err != nil {
		t.Errorf("in another process: %v\n%s", err, output)
	}

	check(t, s.Close())
	wantEqual(t, s.Close(), ErrClosed)
	open(t, Options{Dir: dir})
}

func TestFolderIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	root := t.TempDir()
	for _, name := range []string{"empty", "shared"} {
		check(t, os.Mkdir(filepath.Join(root, name), 0o700))
		check(t, os.Chmod(filepath.Join(root, name), 0o755))
	}
	check(t, os.WriteFile(filepath.Join(root, "shared", "1.log"), []byte("mine"), 0o600))
	for name, mode := range map[string]os.FileMode{"new/deep": 0o700, "empty": 0o700, "shared": 0o755} {
		dir := filepath.Join(root, name)
		enqueue(t, open(t, Options{Dir: dir}), &session.Session{Key: 1}, 1, 2, 1, 10)
		for path, want := range map[string]os.FileMode{dir: mode, filepath.Join(dir, databaseName): 0o700} {
			info, err := os.Stat(path)
			check(t, err)
			wantEqual(t, info.Mode().Perm(), want)
		}
	}
	foreign, err := os.ReadFile(filepath.Join(root, "shared", "1.log"))
	check(t, err)
	wantEqual(t, string(foreign), "mine")
}

func TestRemovedFolderFailsTheStore(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not remove open files")
	}
	dir := t.TempDir()
	s := open(t, Options{Dir: dir})
	check(t, os.RemoveAll(dir))
	s.checkSpace()
	if _, err := s.Tidy(); err == nil {
		t.Error("the store goes on without its folder")
	}
}
