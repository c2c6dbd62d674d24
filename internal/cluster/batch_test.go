package cluster

import (
	"context"
	"errors"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

func TestBatchWriterCountsWhatItCannotCarry(t *testing.T) {
	t.Parallel()
	var counted counters
	w := newBatchWriter(func(context.Context, []backplane.Delivery) error { return backplane.ErrAway }, patience, &counted)
	full := queuedFrame{Delivery: backplane.Delivery{Entry: backplane.Entry{Data: string(noise()[:frameBytes])}}, crossing: true, messages: 1}
	const count = 2 * maxQueuedBytes / frameBytes
	for range count {
		w.add(full)
	}
	if drops := counted.transitDrops.Load(); drops < count/2 || drops == count {
		t.Fatalf("%d of %d frames found no room", drops, count)
	}
	own := make(chan error, 1)
	full.result = own
	w.add(full)
	go w.run(t.Context())
	if err := <-own; !errors.Is(err, backplane.ErrAway) {
		t.Errorf("the node's own frame: %v", err)
	}
	if drops, crossed := counted.transitDrops.Load(), counted.crossedOut.Load(); drops != count || crossed != 0 {
		t.Errorf("of %d frames, %d were dropped and %d crossed", count, drops, crossed)
	}
}
