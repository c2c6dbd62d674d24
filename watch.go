package heirmq

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"github.com/heirmq/heirmq/internal/filewatch"
	"github.com/heirmq/heirmq/internal/store"
)

// errOvertaken ends an unasked reload that has nothing to report, since another will follow or has come first.
var errOvertaken = errors.New("the files have changed again")

func errUnfinished(path string) error {
	return fmt.Errorf("%s is empty or looks half written; if it is as it should be, run heirmq reload", path)
}

// watchAdminToken adds the token in the data folder, which no setting names, to the files that are watched.
func (l *loaded) watchAdminToken() {
	if l.access.Generated {
		maps.Copy(l.files, filewatch.Look(filepath.Join(l.config.Data, store.TokenName)))
	}
}

// watchFiles reloads the settings in force whenever their files have changed, until the broker stops.
func (b *Broker) watchFiles() {
	var inForce *loaded
	var watch *filewatch.Watch
	ticker := time.NewTicker(filewatch.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-b.stop:
			return
		case <-ticker.C:
		}
		if latest := b.loaded.Load(); latest != inForce {
			inForce, watch = latest, filewatch.New(latest.files)
		}
		if !inForce.config.WatchFiles {
			continue
		}
		if files := watch.Poll(); files != nil {
			b.pickUp(inForce, files)
		}
	}
}

func (b *Broker) pickUp(inForce *loaded, files filewatch.State) {
	changed := files.Changed(inForce.files)
	if len(changed) == 0 { // the old ones are back
		inForce.stale.Store(false)
		return
	}
	switch err := b.reloadFiles(inForce, files); {
	case err == nil:
		b.log.Info("files have changed, and are reloaded", "files", changed)
	case !errors.Is(err, errOvertaken) && !errors.Is(err, ErrClosed):
		inForce.stale.Store(true)
		b.log.Error("files have changed but cannot be loaded, so the old ones hold", "files", changed, "error", err)
	}
}

func (b *Broker) reloadFiles(inForce *loaded, files filewatch.State) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.loaded.Load() != inForce {
		return errOvertaken
	}
	// A shell empties a file before the program that is to fill it has begun, and leaves it so if that fails.
	if unfinished := files.Unfinished(inForce.files); len(unfinished) > 0 {
		return errUnfinished(unfinished[0])
	}
	steady := func() error {
		if len(files.Again().Changed(files)) > 0 {
			return errOvertaken
		}
		return nil
	}
	err := b.reload(inForce.config, func(read *loaded) error {
		if path, emptied := read.policy.Emptied(inForce.policy); emptied { // as by a template that has found nothing
			return errUnfinished(path)
		}
		return steady()
	})
	if err != nil && steady() != nil {
		return errOvertaken
	}
	return err
}
