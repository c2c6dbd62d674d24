package store

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// Identity stays the same for as long as the machine runs, and the folder's files are not
// replaced by copies. It is empty if that cannot be told.
func (s *Store) Identity() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var format syscall.Stat_t
	if err != nil || syscall.Stat(s.folder.path(formatName), &format) != nil {
		return ""
	}
	return fmt.Sprintf("%s/%d/%d/%d", strings.TrimSpace(string(boot)), format.Dev, format.Ino, format.Ctim.Nano())
}
