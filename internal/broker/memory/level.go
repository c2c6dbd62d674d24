// Package memory keeps what clients make a process hold within max-memory.
//
// Exact accounts would cost every delivery a shared counter, and would have to know when the
// last receiver lets go of a message. So there is an estimate and a census. Workers add what
// they may have kept to the estimate, in large amounts, and a [Census] replaces it with what is
// really held. Work that adds memory looks at the [Level] first, so it waits for a census that
// is late instead of outrunning it.
//
// There are three kinds of memory:
//
//   - Lasting state, which nothing but its owner may end: sessions, retained messages, and
//     messages that are owed and can be nowhere else. It is refused beyond its [Share].
//   - Traffic: queues, windows and outboxes. The [Policy] pages it out, slows those who add
//     to it, and closes those who hold it.
//   - Buffers for input that is still arriving. Each has a [Lease].
package memory

import "time"

// A Level says how near the bound is. Each includes what those below it do.
type Level int32

// The levels.
const (
	Easy    Level = iota
	Paging        // what the store has leaves memory
	Slowing       // publishers pause in proportion to what they add
	Holding       // pages, large packets, large copies and clients that do not read wait
	Stopped       // every publisher waits, so that only deliveries add anything
	Full          // deliveries wait too
	Over          // what can be neither refused nor stored is dropped
	levels
)

// marks are where the levels begin, in hundredths of the room. What is left above
// them is for the garbage collector, and for a batch on its way to the disk.
var marks = [levels]int64{Paging: 55, Slowing: 60, Holding: 66, Stopped: 73, Full: 80, Over: 88}

// A Limit is max-memory, in bytes.
type Limit int64

// fixedBytes is about what the store's caches and the runtime take with no client at all.
const fixedBytes = 32 << 20

// part returns so many hundredths of the room that clients share.
func (l Limit) part(hundredths int64) int64 {
	return (int64(l) - min(int64(l)/4, fixedBytes)) / 100 * hundredths
}

func (l Limit) mark(level Level) int64 { return l.part(marks[level]) }

func (l Limit) levelOf(bytes int64) (level Level) {
	for level < Over && bytes >= l.mark(level+1) {
		level++
	}
	return level
}

// LargestPacket leaves room for the copies that a message needs on its way to the disk, and to other nodes.
func (l Limit) LargestPacket(inCluster bool) int64 {
	if inCluster {
		return int64(l) / 64
	}
	return int64(l) / 16
}

// BatchBytes is how far publishers may run ahead of the disk, for the same reason. A node also
// holds the batches of those that it backs up.
func (l Limit) BatchBytes(inCluster bool) int64 {
	if inCluster {
		return int64(l) / 512
	}
	return int64(l) / 64
}

// SureConnections is how many modest clients may be connected, whatever else is held.
func (l Limit) SureConnections() int { return int(min(l/(64*ModestBytes), 1<<20)) }

// AbsentBytes is how much the windows of absent clients may hold while memory is not short.
func (l Limit) AbsentBytes() int64 { return l.part(5) }

// TurnBytes is how much one worker may add before it writes its output.
func (l Limit) TurnBytes() int64 { return int64(l) / 8 }

// StepBytes is how much one worker may add before it tells the budget.
func (l Limit) StepBytes() int64 { return int64(l) / 1024 }

const (
	// smallDebtBytes are not worth a pause.
	smallDebtBytes = 64 << 10
	longestPause   = time.Second
)

// Pause is how long a publisher waits for having added so many bytes. Zero lets its debt stand.
func (l Limit) Pause(level Level, debtBytes int64) time.Duration {
	if level < Slowing || debtBytes < smallDebtBytes {
		return 0
	}
	bytesPerSecond := float64(l) / 16
	if level >= Holding {
		bytesPerSecond /= 32
	}
	return time.Duration(min(float64(debtBytes)/bytesPerSecond, longestPause.Seconds()) * float64(time.Second))
}
