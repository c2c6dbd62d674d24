package store

import (
	"math/rand/v2"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A crashRecorder is a disk that, once begun, keeps what a crash before each write would leave.
type crashRecorder struct {
	vfs.FS
	disk *vfs.MemFS

	mu      sync.Mutex
	begun   bool
	remains []*vfs.MemFS
}

func recordCrashes(disk *vfs.MemFS) *crashRecorder {
	r := &crashRecorder{disk: disk}
	r.FS = errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			r.record()
		}
		return nil
	}))
	return r
}

func (r *crashRecorder) record() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.begun {
		r.remains = append(r.remains, powerCut(r.disk), killed(r.disk), r.partlyWritten())
	}
}

// partlyWritten is a power cut by which some of what was not synced has reached the disk.
func (r *crashRecorder) partlyWritten() *vfs.MemFS {
	return small(r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(1, uint64(len(r.remains))))}))
}

// during returns what crashes would leave at each step of an action, and after it.
func (r *crashRecorder) during(action func()) []*vfs.MemFS {
	r.mu.Lock()
	r.begun, r.remains = true, nil
	r.mu.Unlock()
	action()
	r.record()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.begun = false
	return r.remains
}
