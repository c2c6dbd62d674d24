package store

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ErrBadBackup refuses an archive that is not a whole, unchanged backup.
var ErrBadBackup = errors.New("not a complete HeirMQ backup")

// maxBackupFiles is enough for some terabytes of tables.
const maxBackupFiles = 1 << 20

// restorable matches the files that a backup has between its first and its last.
var restorable = regexp.MustCompile(`^(` + dataFiles + `|` + shardsName + `/\d{1,10}/(` + formatName + `|` + dataFiles + `))$`)

const dataFiles = syncMarkerName + `|` + databaseName + `/(\d{1,20}\.(log|sst)|(MANIFEST|OPTIONS)-\d{1,20}|marker\.[\w.-]{1,100})`

// Restore makes a data folder from a backup, with merge if it is a cluster's. The folder
// must be empty or missing, and after a failure it is so again.
func Restore(r io.Reader, dir string, merge Merge) error {
	return makeFolder(dir, func(f *folder) error {
		archive := bufio.NewReader(r)
		if err := checkUncompressed(archive); err != nil {
			return err
		}
		return unpack(tar.NewReader(archive), f, merge)
	})
}

// makeFolder has write fill a folder that is empty and locked, and undoes all that if it fails.
func makeFolder(dir string, write func(*folder) error) error {
	made := missingFolders(dir)
	err := writeFolder(dir, write)
	if err == nil {
		return nil
	}
	for _, name := range made {
		_ = os.Remove(name) // It fails if the folder was not made, or has been put to use.
	}
	return fmt.Errorf("restore to %s: %w", dir, err)
}

// missingFolders lists dir and the folders above it that do not exist, deepest first.
func missingFolders(dir string) (missing []string) {
	for dir = filepath.Clean(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	return missing
}

func writeFolder(dir string, write func(*folder) error) error {
	errNotEmpty := errors.New("the folder is not empty")
	if names, _ := contents(vfs.Default, dir); len(names) > 0 {
		return errNotEmpty
	}
	f, err := lockFolder(nil, dir)
	if err != nil {
		return err
	}
	// A broker may have come and gone before the lock was taken.
	if names, err := contents(f.fs, f.dir); err != nil || len(names) > 1 {
		return errors.Join(cmp.Or(err, errNotEmpty), f.lock.Close())
	}
	if err = write(f); err == nil {
		return f.lock.Close()
	}
	for _, name := range []string{formatName, syncMarkerName, databaseName, shardsName} {
		err = errors.Join(err, os.RemoveAll(f.path(name)))
	}
	return errors.Join(err, f.lock.Close(), os.Remove(f.path(lockName)))
}

// compressions are told by their first bytes. A backup's are the name FORMAT.
var compressions = []struct{ name, magic, command string }{
	{"gzip", "\x1f\x8b", "gunzip"},
	{"bzip2", "BZh", "bunzip2"},
	{"xz", "\xfd7zXZ\x00", "unxz"},
	{"zstd", "\x28\xb5\x2f\xfd", "unzstd"},
	{"lz4", "\x04\x22\x4d\x18", "unlz4"},
	{"zip", "PK\x03\x04", "unzip"},
}

func checkUncompressed(archive *bufio.Reader) error {
	start, err := archive.Peek(len(formatName))
	if err != nil {
		return badBackup(err)
	}
	for _, c := range compressions {
		if bytes.HasPrefix(start, []byte(c.magic)) {
			return fmt.Errorf("the archive is compressed with %s; unpack it first, with %s, and restore the tar file", c.name, c.command)
		}
	}
	return nil
}

func unpack(archive *tar.Reader, f *folder, merge Merge) error {
	if name, err := nextFile(archive); err != nil {
		return err
	} else if name != formatName {
		return fmt.Errorf("%w: it does not begin with %s", ErrBadBackup, formatName)
	}
	var format bytes.Buffer
	sums, err := copySummed(nil, formatName, &format, io.LimitReader(archive, smallFileBytes))
	if err != nil {
		return badBackup(err)
	}
	if err := checkFormatLine(format.Bytes()); errors.Is(err, ErrNewerFormat) {
		return err
	} else if err != nil {
		return badBackup(err)
	}
	if err := os.Mkdir(f.path(databaseName), folderMode); err != nil {
		return err
	}
	if sums, err = unpackFiles(archive, f, sums); err != nil {
		return err
	}
	if err := checkSums(archive, sums); err != nil {
		return err
	}
	if _, err := os.Stat(f.path(shardsName)); err == nil {
		if err := mergeShards(f, merge); err != nil {
			return err
		}
		format = *bytes.NewBuffer(formatLine()) // This version has written the store.
	}
	return seal(f, &format)
}

// seal checks a folder's data and then writes its FORMAT. That comes last, so that a restore that is
// killed leaves a folder that does not open.
func seal(f *folder, format io.Reader) error {
	quiet := slog.New(slog.DiscardHandler)
	if _, _, err := inspect(newGuard(f, quiet), f, quiet); err != nil {
		return err
	}
	if err := errors.Join(syncDir(f.fs, f.path(databaseName)), syncDir(f.fs, f.dir)); err != nil {
		return err
	}
	if _, err := writeNew(f, formatName, format, nil); err != nil {
		return err
	}
	return f.syncPath()
}

// unpackFiles stops with the archive at its list of sums.
func unpackFiles(archive *tar.Reader, f *folder, sums []byte) ([]byte, error) {
	for range maxBackupFiles {
		name, err := nextFile(archive)
		if err != nil || name == sumsName {
			return sums, err
		}
		if !restorable.MatchString(name) {
			return nil, fmt.Errorf("%w: %.200q does not belong in one", ErrBadBackup, name)
		}
		if sums, err = writeNew(f, name, archive, sums); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrExist) {
			return nil, badBackup(err)
		} else if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: it is over the limit of %d files", ErrBadBackup, maxBackupFiles)
}

func checkSums(archive *tar.Reader, sums []byte) error {
	listed, err := io.ReadAll(io.LimitReader(archive, int64(len(sums))+1))
	if err != nil {
		return badBackup(err)
	}
	if !bytes.Equal(listed, sums) {
		return fmt.Errorf("%w: its files do not match its %s", ErrBadBackup, sumsName)
	}
	if _, err := archive.Next(); err == nil {
		return fmt.Errorf("%w: it goes on after %s", ErrBadBackup, sumsName)
	} else if !errors.Is(err, io.EOF) {
		return badBackup(err)
	}
	return nil
}

func nextFile(archive *tar.Reader) (name string, err error) {
	header, err := archive.Next()
	if err != nil {
		return "", badBackup(err)
	}
	if header.Typeflag != tar.TypeReg {
		return "", fmt.Errorf("%w: %.200q is not a plain file", ErrBadBackup, header.Name)
	}
	return header.Name, nil
}

func badBackup(cause error) error {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: it is cut short", ErrBadBackup)
	}
	return fmt.Errorf("%w: %w", ErrBadBackup, cause)
}

// writeNew makes a synced file, and appends its line to sums.
func writeNew(f *folder, name string, content io.Reader, sums []byte) ([]byte, error) {
	target := f.path(filepath.FromSlash(name))
	if err := os.MkdirAll(filepath.Dir(target), folderMode); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	sums, err = copySummed(sums, name, file, content)
	return sums, errors.Join(err, file.Sync(), file.Close())
}
