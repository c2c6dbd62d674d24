package cluster

import (
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	// maxQueuedBytes limits how much of other nodes' frames may wait for one Redis.
	maxQueuedBytes = 64 << 20
	// A batch has at most maxBatchFrames frames. Its size limit adapts to the network's
	// speed, between minBatchBytes and maxBatchBytes.
	minBatchBytes  = 64 << 10
	maxBatchBytes  = 4 << 20
	maxBatchFrames = 256
)

// A batchWriter writes frames to one Redis, many in one round trip. It keeps their order,
// since one that goes between groups may refer to an earlier one. It does not retry: streams do that.
type batchWriter struct {
	deliver func(context.Context, []backplane.Delivery) error
	// timeout is how long deliver may take.
	timeout  time.Duration
	counters *counters
	wake     Signal

	mutex   sync.Mutex
	waiting []queuedFrame
	bytes   int
}

// A queuedFrame waits in a batchWriter.
type queuedFrame struct {
	backplane.Delivery
	// crossing is set if this hop goes from one group to the other, which the metrics count.
	crossing bool
	messages uint32
	// result gets the outcome of the write, and must be buffered. It is nil for a frame that
	// is forwarded for another node.
	result chan<- error
}

func (q *queuedFrame) bytes() int { return frameOverhead + len(q.Data) }

func newBatchWriter(deliver func(context.Context, []backplane.Delivery) error, timeout time.Duration, counters *counters) *batchWriter {
	return &batchWriter{deliver: deliver, timeout: timeout, counters: counters, wake: NewSignal()}
}

// add never blocks. When the queue is full, it drops and counts a forwarded frame. It
// always accepts this node's own, since each stream has only one in flight.
func (w *batchWriter) add(q queuedFrame) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if q.result == nil && w.bytes+q.bytes() > maxQueuedBytes {
		w.counters.transitDrops.Add(1)
		return
	}
	w.waiting, w.bytes = append(w.waiting, q), w.bytes+q.bytes()
	w.wake.Raise()
}

// write returns once one of this node's frames has been written.
func (w *batchWriter) write(ctx context.Context, d backplane.Delivery) error {
	result := make(chan error, 1)
	w.add(queuedFrame{Delivery: d, result: result})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *batchWriter) run(ctx context.Context) {
	for limit := minBatchBytes; ctx.Err() == nil; {
		batch, size := w.take(limit, maxBatchFrames)
		if len(batch) == 0 {
			select {
			case <-w.wake:
				runtime.Gosched() // The senders of one broadcast are woken together.
			case <-ctx.Done():
			}
			continue
		}
		deliveries := make([]backplane.Delivery, len(batch))
		for i := range batch {
			deliveries[i] = batch[i].Delivery
		}
		started := time.Now()
		err := w.deliver(ctx, deliveries)
		// Grow the batch only while writes are quick. On a slow network, a large batch would
		// time out every time.
		switch took := time.Since(started); {
		case err != nil || took > w.timeout/2:
			limit = minBatchBytes
		case size >= limit && took < w.timeout/4:
			limit = min(2*limit, maxBatchBytes)
		}
		if w.complete(batch, err); err != nil {
			// Fail the whole queue. If Redis is frozen, each batch would otherwise wait out its
			// own timeout in turn.
			rest, _ := w.take(math.MaxInt, math.MaxInt)
			w.complete(rest, err)
		}
	}
}

func (w *batchWriter) take(bytes, frames int) (batch []queuedFrame, size int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	count := 0
	for ; count < min(len(w.waiting), frames) && size < bytes; count++ {
		size += w.waiting[count].bytes()
	}
	batch, w.bytes = w.waiting[:count:count], w.bytes-size
	if w.waiting = w.waiting[count:]; len(w.waiting) == 0 {
		w.waiting = nil
	}
	return batch, size
}

// complete counts a batch's frames and tells their senders how the write ended.
func (w *batchWriter) complete(batch []queuedFrame, err error) {
	for _, q := range batch {
		if err == nil && q.crossing {
			w.counters.crossedOut.Add(uint64(q.messages))
			w.counters.crossedBytesOut.Add(uint64(len(q.Header) + len(q.Data)))
		}
		if q.result != nil {
			q.result <- err
		} else if err != nil {
			w.counters.transitDrops.Add(1)
		}
	}
	// The queue may still use the same array, which would keep these frames in memory.
	clear(batch)
}
