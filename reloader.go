package heirmq

import "context"

// WithReloader has the operators' POST /api/v1/reload call reload, which should read the
// program's settings again and pass them to [Broker.Reload]. Without it the broker
// reloads the Config that it has. The calls take turns, and Close waits for them.
func WithReloader(reload func(*Broker) error) Option { return func(b *Broker) { b.reloader = reload } }

// askReload is an operator's reload of this node. It is done on another goroutine, since
// Close waits for operators' requests while it holds the lock that a reload needs.
func (b *Broker) askReload(ctx context.Context) error {
	for requests, result := b.reloads, make(chan error, 1); ; requests = nil {
		select {
		case requests <- result:
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-b.stop:
			return ErrClosed
		}
	}
}

func (b *Broker) serveReloads() {
	for {
		select {
		case <-b.stop:
			return
		case result := <-b.reloads:
			result <- b.reloader(b)
		}
	}
}

// reloadOwn is the reloader of a program that has given none.
func (b *Broker) reloadOwn() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.reload(b.loaded.Load().config, nil); err != nil {
		b.log.Error("reload failed, so nothing changed", "error", err)
		return err
	}
	b.log.Info("settings reloaded")
	return nil
}
