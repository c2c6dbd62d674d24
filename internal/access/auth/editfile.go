package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// editFile atomically replaces the file that path leads to with what edit
// returns. Edits in one folder take turns, so that none is lost.
func editFile(path string, edit func(target string) (string, error)) error {
	target, err := followLinks(path)
	if err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	if err := lockFolder(folder); err != nil {
		return fmt.Errorf("lock %s: %w", folder.Name(), err)
	}
	text, err := edit(target)
	if err != nil {
		return err
	}

	next, err := os.CreateTemp(folder.Name(), "."+filepath.Base(target)+".*") // mode 0600
	if err != nil {
		return err
	}
	_, err = next.WriteString(text)
	if err = errors.Join(err, copyAccess(target, next), next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), target)
	}
	if err != nil {
		_ = os.Remove(next.Name())
		return err
	}
	return syncFolder(folder)
}

// followLinks is filepath.EvalSymlinks for a file that may not exist yet.
func followLinks(path string) (string, error) {
	for {
		// A loop of links is another error than this one, so the walk ends.
		if target, err := filepath.EvalSymlinks(path); !errors.Is(err, fs.ErrNotExist) {
			return target, err
		}
		folder, name := filepath.Split(path)
		folder, err := filepath.EvalSymlinks(folder + ".")
		if err != nil {
			return "", err
		}
		link, err := os.Readlink(path)
		if err != nil {
			return filepath.Join(folder, name), nil
		}
		if path = link; !filepath.IsAbs(link) {
			path = folder + string(filepath.Separator) + link
		}
	}
}

func copyAccess(from string, to *os.File) error {
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(copyOwner(info, to), to.Chmod(info.Mode().Perm()))
}
