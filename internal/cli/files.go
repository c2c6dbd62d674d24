package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/term"
)

// standardStream is the file name that means standard input or output.
const standardStream = "-"

// writeWhole gives path the whole of what write writes, or leaves it as it was.
// Only its owner can read the new file.
func writeWhole(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A rename would put a file in the place of a device or a pipe.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one, or %s for standard output", path, standardStream)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if failed, is := errors.AsType[*fs.PathError](err); is {
		return fmt.Errorf("cannot write %s: %w", path, failed.Err)
	} else if err != nil {
		return err
	}
	if err = cmp.Or(write(file), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	// This makes the new name survive a power cut, where folders can be synced.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}

func openInput(path string, stdin io.Reader) (io.ReadCloser, error) {
	if path == standardStream {
		return io.NopCloser(stdin), nil
	}
	return os.Open(path)
}

// terminal returns the descriptor of a stream that is a terminal.
func terminal[Stream any](stream Stream) (descriptor int, is bool) {
	file, is := any(stream).(*os.File)
	if !is {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
