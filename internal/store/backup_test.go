package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

func TestBackupOfARunningStore(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, async bool) {
		w, disk := newWorld(t, seed), smallDisk()
		s := open(t, Options{FS: disk, Async: async})
		w.resume(s, 0)
		check(t, w.run(w.random.IntN(40)))

		var archive bytes.Buffer
		promised, done := w.acknowledged, make(chan error, 1)
		go func() { done <- s.Backup(&archive) }()
		for len(done) == 0 {
			check(t, w.run(1))
		}
		check(t, <-done)
		wantEqual(t, len(filesLike(disk, checkpointsName)), 0)

		dir := filepath.Join(t.TempDir(), "new", "data")
		check(t, Restore(&archive, dir, nil))
		restored := open(t, Options{Dir: dir})
		wantEqual(t, restored.Shard(), s.Shard())
		w.resume(restored, promised)
		w.finish()
	})
}

func smallBackup(t *testing.T) []byte {
	s, each := open(t, Options{Dir: t.TempDir()}), &session.Session{Key: 1}
	enqueue(t, s, each, 1, 6, 1, 100)
	check(t, s.db.Flush())
	enqueue(t, s, each, 6, 11, 1, 100)
	var archive bytes.Buffer
	check(t, s.Backup(&archive))
	return archive.Bytes()
}

// wantRefused wants Restore to fail, and to leave no trace in or around its folder.
func wantRefused(t *testing.T, archive []byte, want error) {
	t.Helper()
	root := t.TempDir()
	if err := Restore(bytes.NewReader(archive), filepath.Join(root, "a", "b"), nil); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
	if left, _ := os.ReadDir(root); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

type archived struct {
	header  tar.Header
	content []byte
}

func unarchive(t *testing.T, archive []byte) (all []archived) {
	for reader := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		check(t, err)
		content, err := io.ReadAll(reader)
		check(t, err)
		all = append(all, archived{*header, content})
	}
}

func rearchive(t *testing.T, all []archived) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, file := range all {
		file.header.Size = int64(len(file.content))
		check(t, writer.WriteHeader(&file.header))
		_, err := writer.Write(file.content)
		check(t, err)
	}
	check(t, writer.Close())
	return archive.Bytes()
}

func TestRestoreRefusesABadArchive(t *testing.T) {
	archive := smallBackup(t)
	for length := 0; length < len(bytes.TrimRight(archive, "\x00")); length += 384 {
		wantRefused(t, archive[:length], ErrBadBackup)
	}
	wantRefused(t, noise(1, 5000), ErrBadBackup)

	good := unarchive(t, archive)
	for i, file := range good {
		wantRefused(t, rearchive(t, slices.Delete(slices.Clone(good), i, i+1)), ErrBadBackup)
		wantRefused(t, rearchive(t, slices.Insert(slices.Clone(good), i, file)), ErrBadBackup)
		changed := slices.Clone(good)
		changed[i].content = append([]byte("x"), file.content[min(1, len(file.content)):]...)
		wantRefused(t, rearchive(t, changed), ErrBadBackup)
	}

	newer := slices.Clone(good)
	newer[0].content = fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion+1)
	wantRefused(t, rearchive(t, newer), ErrNewerFormat)
}

func TestRestoreOfAClusterLeavesOneStoreOrNothing(t *testing.T) {
	var archive bytes.Buffer
	backup, err := NewClusterBackup(&archive)
	check(t, err)
	for range 2 {
		s := open(t, Options{Dir: t.TempDir()})
		enqueue(t, s, &session.Session{Key: 1}, 1, 4, 1, pieceBytes)
		checkpoint, err := s.Checkpoint()
		check(t, err)
		check(t, errors.Join(backup.Add(s.Shard(), checkpoint), checkpoint.Close()))
	}
	check(t, backup.Finish())

	good := unarchive(t, archive.Bytes())
	for i := range good {
		wantRefused(t, rearchive(t, slices.Delete(slices.Clone(good), i, i+1)), ErrBadBackup)
	}
	dir := t.TempDir()
	if err := Restore(bytes.NewReader(archive.Bytes()), dir, func(*Store, []*Store) error { return io.ErrNoProgress }); !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("got %v", err)
	}
	wantEqual(t, len(files(vfs.Default, dir)), 0)

	check(t, Restore(&archive, dir, func(into *Store, shards []*Store) error {
		wantEqual(t, len(shards), 2)
		for _, shard := range shards {
			wantBacklog(t, shard, 3, pieceBytes)
		}
		enqueue(t, into, &session.Session{Key: 1}, 1, 7, 1, 100)
		return nil
	}))
	if _, err := os.Stat(filepath.Join(dir, shardsName)); err == nil {
		t.Error("the shards were left behind")
	}
	wantBacklog(t, open(t, Options{Dir: dir}), 6, 100)
}

func TestRestoreRefusesUnsafeNames(t *testing.T) {
	good, root := unarchive(t, smallBackup(t)), t.TempDir()
	for _, header := range []tar.Header{
		{Name: "../000009.sst"}, {Name: "db/../../000009.sst"}, {Name: `db\..\..\000009.sst`}, {Name: "db/marker./../../../x"},
		{Name: filepath.Join(root, "000009.sst")}, {Name: "LOCK"}, {Name: "db/000009.sst\n"},
		{Name: "shards/../FORMAT"}, {Name: "shards/1/../../../FORMAT"}, {Name: "shards/merged/FORMAT"}, {Name: "shards/1/LOCK"},
		{Name: "db/000009.sst", Typeflag: tar.TypeSymlink, Linkname: "../../x"},
		{Name: "db/000009.sst", Typeflag: tar.TypeLink, Linkname: "FORMAT"},
	} {
		err := Restore(bytes.NewReader(rearchive(t, slices.Insert(slices.Clone(good), 1, archived{header: header}))), filepath.Join(root, "a", "b"), nil)
		if !errors.Is(err, ErrBadBackup) || !strings.Contains(err.Error(), strconv.Quote(header.Name)) {
			t.Errorf("%q gave %v", header.Name, err)
		}
		wantEqual(t, len(files(vfs.Default, root)), 0)
	}
}

func TestRestoreNeedsAnEmptyFolder(t *testing.T) {
	archive, dir := smallBackup(t), t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	check(t, Restore(bytes.NewReader(archive), dir, nil))
	if err := Restore(bytes.NewReader(archive), dir, nil); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("got %v", err)
	}
	wantBacklog(t, open(t, Options{Dir: dir}), 10, 100)
}

func TestFailedBackupLeavesTheStoreAlone(t *testing.T) {
	var passes atomic.Int64
	disk := smallDisk()
	s := open(t, Options{FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.Contains(op.Path, checkpointsName) && op.Kind != errorfs.OpRemoveAll && passes.Add(-1) < 0 {
			return syscall.ENOSPC
		}
		return nil
	}))})
	each, seq := &session.Session{Key: 1}, uint64(1)
	for err := io.EOF; err != nil; seq++ {
		enqueue(t, s, each, seq, seq+1, 1, 10)
		passes.Store(int64(seq))
		err = s.Backup(io.Discard)
		wantEqual(t, len(filesLike(disk, checkpointsName)), 0)
	}
	if seq < 10 {
		t.Errorf("only %d faults were tried", seq)
	}
}

func TestStalledBackupHoldsUpNothing(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	reader, writer := io.Pipe()
	var backup sync.WaitGroup
	backup.Go(func() {
		if err := s.Backup(writer); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	})
	_, err := reader.Read(make([]byte, 1))
	check(t, err)
	wantEqual(t, s.Backup(io.Discard), ErrBackupRunning)
	enqueue(t, s, &session.Session{Key: 1}, 1, 3, 1, 10)
	check(t, s.Close())

	disk = killed(disk)
	wantBacklog(t, open(t, Options{FS: disk}), 2, 10)
	wantEqual(t, len(filesLike(disk, checkpointsName)), 0)
	check(t, reader.Close())
	backup.Wait()
	if err := s.Backup(io.Discard); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}
