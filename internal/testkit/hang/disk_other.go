//go:build !linux

package hang

import (
	"errors"
	"os/exec"
)

// Supported says why no disk can hang on this system.
func Supported() error { return errors.New("only Linux can make a disk hang") }

// Start fails on this system.
func (d *Disk) Start(*exec.Cmd) error { return Supported() }
