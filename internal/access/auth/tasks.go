package auth

import (
	"context"
	"sync"
	"time"
)

// tasks owns the goroutines of one Policy.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	// mu keeps a task from starting once stop has begun to wait.
	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks() *tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &tasks{ctx: ctx, cancel: cancel}
}

// start runs task on a new goroutine, unless it is too late.
func (t *tasks) start(task func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped() {
		return false
	}
	t.running.Go(task)
	return true
}

func (t *tasks) stopped() bool { return t.ctx.Err() != nil }

// sleep waits, and reports false if stop cut it short.
func (t *tasks) sleep(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-t.ctx.Done():
		return false
	}
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
