// Package hang makes the disk of an unchanged program hang: its calls of fsync and fdatasync
// do not return until the test lets them. It needs Linux 5.8 or later, and no privilege.
package hang

import (
	"sync"
	"sync/atomic"
	"testing"
)

// A Disk holds up the syncs of the processes that it has started.
type Disk struct {
	// hangs counts the calls of Hang that have had no Resume.
	hangs    atomic.Int32
	closed   atomic.Bool
	watchers sync.WaitGroup
}

// NewDisk returns a disk that works, until the test ends. Ask [Supported] first.
func NewDisk(t testing.TB) *Disk {
	d := new(Disk)
	t.Cleanup(func() {
		d.closed.Store(true)
		d.watchers.Wait()
	})
	return d
}

// Hang makes every sync from now on wait, also those of a process that starts later.
func (d *Disk) Hang() { d.hangs.Add(1) }

// Resume undoes one Hang. After the last, the syncs that have waited are carried out.
func (d *Disk) Resume() { d.hangs.Add(-1) }
