//go:build !unix

package auth

import (
	"io/fs"
	"os"
)

// Windows can neither lock nor sync a folder, and a new file there takes its
// access rules from its folder.

func lockFolder(*os.File) error { return nil }

func syncFolder(*os.File) error { return nil }

func copyOwner(fs.FileInfo, *os.File) error { return nil }
