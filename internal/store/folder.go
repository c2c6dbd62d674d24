package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// formatVersion covers the folder's layout, the keys, the records and
// pebbleFormat. Raise it with any change that an older HeirMQ would misread.
//
// Format 2 adds the control file and KeyOpenedAt, which only a cluster's node has. Format 3
// adds a message's time, an entry's history, shared messages, a session's listener, and the tables from
// TableRoles on. Format 4 adds bridges' sessions, and messages whose properties begin with the brokers that
// they have passed. A folder of an older format is read as it is, and is marked with this one when it is opened.
const formatVersion = 4

// The names in a data folder.
const (
	// formatName holds formatPrefix and the version, as a line of text.
	formatName = "FORMAT"
	// unfinishedName is formatName until the folder has been made. Nothing has
	// been acknowledged by then, so a folder that has it may be made again.
	unfinishedName = "FORMAT.new"
	lockName       = "LOCK"
	syncMarkerName = "COMMITTED"
	databaseName   = "db"
	replicasName   = "copies"
	// controlPrefix is followed by a cluster's name.
	controlPrefix = "CONTROL-"
	// demotedName holds the label under which the store is to be moved to the replica folder.
	demotedName = "DEMOTED"
	// checkpointsName, within the database, holds a backup while it is being sent.
	checkpointsName = "checkpoints"
	// TokenName holds the admin token. It is no part of the store, nor of a backup.
	TokenName = "admin-token"
	// AuditName holds the audit entries that the node could not store yet. It is no part of either.
	AuditName = "audit-waiting.json"
)

const (
	formatPrefix = "HeirMQ data format "
	folderMode   = 0o700
	// smallFileBytes limits what is read of a file that should hold a line or less.
	smallFileBytes = 256
)

// A folder is a data folder that this process has locked.
type folder struct {
	fs   vfs.FS
	dir  string
	lock io.Closer
}

func (f *folder) path(names ...string) string {
	return f.fs.PathJoin(append([]string{f.dir}, names...)...)
}

func lockFolder(disk vfs.FS, dir string) (_ *folder, err error) {
	if dir == "" {
		return nil, errors.New("no folder is named")
	}
	f := &folder{fs: disk, dir: dir}
	if disk == nil {
		f.fs = vfs.Default
		f.dir, err = makeRealFolder(dir)
	} else {
		err = disk.MkdirAll(dir, folderMode)
	}
	if err != nil {
		return nil, err
	}
	// A newer version may lock in another way, so not even the lock is touched.
	if err := f.checkFormat(); errors.Is(err, ErrNewerFormat) {
		return nil, err
	}
	if f.lock, err = f.fs.Lock(f.path(lockName)); err != nil {
		if lockIsHeld(err) {
			return nil, ErrInUse
		}
		return nil, fmt.Errorf("cannot lock it: %w", err)
	}
	return f, nil
}

func lockIsHeld(err error) bool {
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		return false
	}
	// Pebble refuses a second lock within one process with an error of its own.
	number, fromSystem := errors.AsType[syscall.Errno](err)
	const sharingViolation = 32
	return !fromSystem || number == syscall.EAGAIN || number == syscall.EACCES ||
		runtime.GOOS == "windows" && number == sharingViolation
}

// makeRealFolder makes the folder and returns its absolute path, without symbolic links.
// Within one process Pebble tells locks apart only by path, so two spellings of a folder
// could both be locked.
func makeRealFolder(dir string) (string, error) {
	if err := os.MkdirAll(dir, folderMode); err != nil {
		return "", err
	}
	if names, err := contents(vfs.Default, dir); err == nil && len(names) == 0 {
		// This fails if a mounted volume belongs to another user. The data is private all the
		// same, because the database's folder gets this mode too.
		_ = os.Chmod(dir, folderMode)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// contents lists a folder, but for the token and what a new file system has in its root.
func contents(disk vfs.FS, dir string) ([]string, error) {
	names, err := disk.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == TokenName }), err
}

func formatLine() []byte { return fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion) }

func (f *folder) checkFormat() error {
	line, err := f.readSmall(formatName)
	if err != nil {
		return err
	}
	return checkFormatLine(line)
}

func checkFormatLine(line []byte) error {
	first, _, _ := strings.Cut(string(line), "\n")
	number, named := strings.CutPrefix(strings.TrimSpace(first), formatPrefix)
	version, err := strconv.ParseUint(number, 10, 64)
	switch {
	case !named || err != nil || version == 0:
		return damaged("%s should begin with %q and a number", formatName, formatPrefix)
	case version > formatVersion:
		return fmt.Errorf("%w: it has %s%d, and this version reads up to %d",
			ErrNewerFormat, formatPrefix, version, formatVersion)
	}
	return nil
}

// prepare checks the format of a store that exists, or else begins to make one.
func (f *folder) prepare() (fresh bool, err error) {
	if err := f.finishDemotion(); err != nil {
		return false, err
	}
	if err := f.checkFormat(); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	names, err := f.fs.List(f.dir)
	if err != nil {
		return false, err
	}
	for _, name := range []string{databaseName, syncMarkerName} {
		if !slices.Contains(names, name) {
			continue
		}
		if !slices.Contains(names, unfinishedName) {
			return false, damaged("it has %s, but %s is missing", name, formatName)
		}
		if err := f.fs.RemoveAll(f.path(name)); err != nil {
			return false, err
		}
	}
	// Written in place: to replace it would leave a moment without it.
	file, err := f.fs.OpenReadWrite(f.path(unfinishedName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return false, err
	}
	_, err = file.Write(formatLine())
	if err := errors.Join(err, file.Sync(), file.Close(), syncDir(f.fs, f.dir)); err != nil {
		return false, err
	}
	return true, f.fs.MkdirAll(f.path(databaseName), folderMode)
}

// upgrade marks a folder of an older format as this one's, so that older releases refuse it.
func (f *folder) upgrade() error {
	line, err := f.readSmall(formatName)
	if err != nil || bytes.Equal(line, formatLine()) {
		return err
	}
	return f.replace(formatName, formatLine())
}

// finish ends what prepare began, and removes what an interrupted backup left.
func (f *folder) finish(fresh bool) error {
	if !fresh {
		if err := f.fs.RemoveAll(f.path(databaseName, checkpointsName)); err != nil {
			return err
		}
		return syncDir(f.fs, f.dir)
	}
	if err := syncDir(f.fs, f.dir); err != nil {
		return err
	}
	if err := f.fs.Rename(f.path(unfinishedName), f.path(formatName)); err != nil {
		return err
	}
	return f.syncPath()
}

// syncPath syncs the folder and those above it, any of which may be new.
func (f *folder) syncPath() error {
	if err := syncDir(f.fs, f.dir); err != nil {
		return err
	}
	for dir := f.dir; f.fs.PathDir(dir) != dir; {
		dir = f.fs.PathDir(dir)
		// A parent that we cannot open is not one that we have just made, so it needs no sync.
		if parent, err := f.fs.OpenDir(dir); err == nil {
			err = errors.Join(parent.Sync(), parent.Close())
			if err != nil && !cannotSync(err) {
				return err
			}
		}
	}
	return nil
}

// cannotSync recognizes a file system, such as a container's read-only root,
// that has nothing to sync and says so with an error.
func cannotSync(err error) bool {
	return errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported)
}

func (f *folder) readSmall(name string) ([]byte, error) {
	file, err := f.fs.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, smallFileBytes))
	return data, errors.Join(err, file.Close())
}

func syncDir(disk vfs.FS, dir string) error {
	file, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
