package cluster

import (
	"io"
	"sync"
	"time"
)

// A pipe is a stream that goroutines share: the broker reads and writes it, the
// inbox's reader gives it frames, and one sender takes frames from it.
type pipe struct {
	counters *counters
	// wake is the sender's.
	wake signal

	// The switchboard owns these.
	created time.Time
	// stopSender is nil until the table of members has shown the peer as live.
	stopSender func()
	// drain is nonzero once the peer is down: the switchboard's count at that time.
	drain uint64
	ended time.Time

	// writing keeps one Write's bytes together.
	writing sync.Mutex

	mutex              sync.Mutex
	readable, writable sync.Cond
	stream             stream
	alarm              *time.Timer
	alarmAt            time.Time
	// inFlight is set while a frame is on its way to Redis.
	inFlight bool
	closed   bool
	// readErr follows what has arrived.
	readErr, writeErr error
}

func newPipe(counters *counters) *pipe {
	p := &pipe{counters: counters, wake: newSignal(), created: time.Now(), stream: newStream()}
	p.readable.L, p.writable.L = &p.mutex, &p.mutex
	return p
}

// Read returns io.EOF once the peer is down and all that it sent has been read.
func (p *pipe) Read(into []byte) (int, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for len(p.stream.arrived) == 0 && p.readErr == nil && !p.closed && len(into) > 0 {
		p.readable.Wait()
	}
	if p.closed {
		return 0, io.ErrClosedPipe
	}
	if len(p.stream.arrived) == 0 {
		return 0, p.readErr
	}
	count := p.stream.read(into)
	if p.stream.urgent() {
		p.wake.raise()
	}
	return count, nil
}

// Write copies, and blocks only while the window is full.
func (p *pipe) Write(data []byte) (count int, err error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for p.writeErr == nil {
		count += p.stream.write(data[count:])
		p.wake.raise()
		if count == len(data) {
			return count, nil
		}
		p.writable.Wait()
	}
	return count, p.writeErr
}

// Mark implements Wire.
func (p *pipe) Mark(bodies []Body) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, body := range bodies {
		p.stream.pieces = p.stream.pieces.add(body, p.stream.written())
	}
}

// Close makes Read and Write fail. What has been written is still sent. The peer
// is not told.
func (p *pipe) Close() error {
	p.mutex.Lock()
	p.closed, p.stream.arrived = true, nil
	p.mutex.Unlock()
	p.fail(io.ErrClosedPipe, io.ErrClosedPipe)
	return nil
}

// fail ends reading, writing or both. The first reason for each stands.
func (p *pipe) fail(readErr, writeErr error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.readErr == nil {
		p.readErr = readErr
	}
	if p.writeErr == nil {
		p.writeErr = writeErr
	}
	p.readable.Broadcast()
	p.writable.Broadcast()
}

// accept never blocks, since the window bounds what a peer can send.
func (p *pipe) accept(f frame, data string, now time.Time) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.readErr != nil && !p.closed {
		return
	}
	fresh, wentBack := p.stream.accept(f, data, now)
	if p.closed {
		p.stream.arrived = nil
	}
	if fresh > 0 {
		p.counters.received.Add(uint64(fresh))
		p.readable.Broadcast()
	}
	if wentBack {
		p.counters.resends.Add(1)
	}
	if p.stream.room() > 0 {
		p.writable.Broadcast()
	}
	if p.stream.urgent() {
		p.wake.raise()
	} else {
		p.setAlarm(now)
	}
}

// setAlarm leaves an alarm that rings too early alone, so that a busy pipe
// seldom touches its timer. It needs the mutex.
func (p *pipe) setAlarm(now time.Time) {
	deadline := p.stream.deadline()
	if deadline.IsZero() || p.alarmAt.After(now) && !p.alarmAt.After(deadline) {
		return
	}
	if p.alarmAt = deadline; p.alarm == nil {
		p.alarm = time.AfterFunc(deadline.Sub(now), p.wake.raise)
	} else {
		p.alarm.Reset(deadline.Sub(now))
	}
}

// take returns the next frame, with its data copied into buffer. Calling it
// again says that Redis has the frame.
func (p *pipe) take(buffer []byte) (f frame, l load, ok bool) {
	now := time.Now()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	f, data, fresh, ok := p.stream.next(now)
	if p.inFlight = ok; !ok {
		p.setAlarm(now)
		if p.stream.unacked.Cap() == 0 {
			buffer = nil
		}
	}
	p.counters.sent.Add(uint64(fresh))
	end, pieces := f.offset+uint64(len(data)), p.stream.pieces.from(f.offset)
	return f, load{offset: f.offset, data: append(buffer[:0], data...), pieces: pieces[:pieces.before(end)], freshFrom: end - uint64(fresh)}, ok
}

func (p *pipe) reroute(now time.Time) {
	p.mutex.Lock()
	p.stream.reroute(now)
	p.mutex.Unlock()
	p.wake.raise()
}

func (p *pipe) nudge() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stream.nudging = true
	p.wake.raise()
}

// arrived reports whether the peer has all that was written.
func (p *pipe) arrived() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.stream.unacked.Len() == 0
}

// flushed reports whether all that was written has been given to Redis.
func (p *pipe) flushed() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return !p.inFlight && !p.stream.urgent()
}
