//go:build unix

package auth

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// lockFolder holds until the folder is closed. The file itself cannot carry the
// lock, because it is replaced.
func lockFolder(folder *os.File) error { return unix.Flock(int(folder.Fd()), unix.LOCK_EX) }

func syncFolder(folder *os.File) error { return folder.Sync() }

// copyOwner keeps a file readable by the broker after root has edited it.
func copyOwner(from fs.FileInfo, to *os.File) error {
	owner := from.Sys().(*syscall.Stat_t)
	return to.Chown(int(owner.Uid), int(owner.Gid))
}
