package operations

import (
	"context"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	diskCheckInterval = time.Second
	// diskWarningInterval also holds for a disk that keeps crossing the line.
	diskWarningInterval = 5 * time.Minute
)

var remedies = map[api.QueueKind]string{
	api.QueueOfClient:      "bring the client back or give it a successor, or discard its messages with heirmq queue purge CLIENT",
	api.QueueOfDeadLetters: "queue them again with heirmq dead-letters retry CLIENT, or discard them with heirmq dead-letters rm CLIENT",
	api.QueueForNode:       "start that node, or give it up with heirmq cluster remove NODE",
}

// A diskWatch warns in the log while the node's disk is low. It changes only under the exclusive state lock.
type diskWatch struct {
	operations *Operations
	timer      *broker.Timer
	// warned is set from a warning until the disk has room again.
	warned      bool
	nextWarning message.Time
}

func watchDisk(o *Operations) {
	if o.broker.Stores() {
		d := &diskWatch{operations: o}
		d.timer = broker.NewTimer(d.check)
		o.broker.Timers().Set(d.timer, o.broker.Now().Add(diskCheckInterval))
	}
}

func (d *diskWatch) check(w *broker.Worker) {
	o := d.operations
	o.broker.Timers().Set(d.timer, w.Now().Add(diskCheckInterval))
	switch low := o.broker.DiskSpace().Low && !o.promoted(); {
	case low && w.Now() >= d.nextWarning:
		d.warned, d.nextWarning = true, w.Now().Add(diskWarningInterval)
		o.broker.Go(o.warnOfDisk)
	case !low && d.warned:
		d.warned = false
		w.Log(slog.LevelInfo, "the disk is no longer low")
	}
}

// warnOfDisk names the queues of other nodes too, since this disk may hold copies of them.
func (o *Operations) warnOfDisk() {
	status := o.Status(context.Background()) // which waits at most a second for other nodes
	o.broker.View(func(w *broker.Worker) {
		w.Log(slog.LevelWarn, "the disk is running low, and publishers are refused once it is full; make it larger, or shorten the largest queues",
			slog.String("free", humanize.IBytes(status.Disk.FreeBytes)), slog.String("size", humanize.IBytes(status.Disk.TotalBytes)))
		for _, q := range status.LargestQueues {
			w.Log(slog.LevelWarn, "one of the largest queues", slog.String("kind", string(q.Kind)), slog.String("name", q.Name),
				slog.String("node", q.Node), slog.Int("messages", q.Messages), slog.String("size", humanize.IBytes(uint64(q.Bytes))),
				slog.String("remedy", q.Remedy))
		}
	})
}
