//go:build unix

package auth

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

func TestEditingGoesThroughLinksAndKeepsModeAndOwner(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.Mkdir("etc", 0o700))
	check(t, os.Symlink("etc/link", "link"))
	check(t, os.Symlink("../target", "etc/link"))

	check(t, SetPassword("link", "ann", []byte("secret")))
	if mode := must(os.Lstat("target")).Mode(); mode != 0o600 {
		t.Errorf("a new file has mode %v", mode)
	}

	owner := os.Getuid()
	if owner == 0 {
		owner = 1883
		check(t, os.Chown("target", owner, -1))
	}
	check(t, os.Chmod("target", 0o440))
	check(t, SetPassword("link", "bob", []byte("secret")))
	info := must(os.Lstat("target"))
	if uid := int(info.Sys().(*syscall.Stat_t).Uid); info.Mode() != 0o440 || uid != owner {
		t.Errorf("the edited file has mode %v and owner %d", info.Mode(), uid)
	}
	if must(os.Lstat("link")).Mode().Type() != fs.ModeSymlink || len(must(readPasswordFile("target", slog.New(slog.DiscardHandler))).users) != 2 {
		t.Error("the link was replaced instead of its target")
	}

	check(t, os.Symlink("loop", "loop"))
	if SetPassword("loop", "ann", []byte("secret")) == nil {
		t.Error("a loop of links was taken")
	}
}

func TestSimultaneousEditsAreAllKept(t *testing.T) {
	const users = 16
	path := filepath.Join(t.TempDir(), "passwords")
	var editors sync.WaitGroup
	for i := range users {
		editors.Go(func() {
			if err := SetPassword(path, fmt.Sprint("user", i), []byte("secret")); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	if kept := len(must(readPasswordFile(path, slog.New(slog.DiscardHandler))).users); kept != users {
		t.Errorf("%d of %d users were kept", kept, users)
	}
}
