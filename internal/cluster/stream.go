package cluster

import (
	"io"
	"sync"
	"time"
)

// A stream is one end of a reliable, ordered byte stream between two nodes. It adds
// locking and timers to a slidingWindow, which three parties share: the caller reads and
// writes, the inbox's reader gives it incoming frames, and a sender goroutine takes the
// outgoing ones.
type stream struct {
	counters *counters
	// wake wakes the sender goroutine.
	wake Signal

	// The multiplexer owns the next four fields, under its own mutex.
	created time.Time
	// stopSender is nil until the control log has shown the peer as live.
	stopSender func()
	// eofSeq is 0 until the peer is down. It then numbers the stream among those that wait
	// for their EOF; see deliverEOFs.
	eofSeq uint64
	ended  time.Time

	// writing keeps one Write's bytes together.
	writing sync.Mutex

	mutex              sync.Mutex
	readable, writable sync.Cond
	window             slidingWindow
	alarm              *time.Timer
	alarmAt            time.Time
	// inFlight is set while a frame is on its way to Redis.
	inFlight bool
	closed   bool
	// Read returns readErr only after all the data that has arrived.
	readErr, writeErr error
}

func newStream(counters *counters) *stream {
	s := &stream{counters: counters, wake: NewSignal(), created: time.Now(), window: newSlidingWindow()}
	s.readable.L, s.writable.L = &s.mutex, &s.mutex
	return s
}

// Read returns io.EOF once the peer is down and all that it sent has been read.
func (s *stream) Read(into []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.window.arrived) == 0 && s.readErr == nil && !s.closed && len(into) > 0 {
		s.readable.Wait()
	}
	if s.closed {
		return 0, io.ErrClosedPipe
	}
	if len(s.window.arrived) == 0 {
		return 0, s.readErr
	}
	count := s.window.read(into)
	if s.window.urgent() {
		s.wake.Raise()
	}
	return count, nil
}

// Write copies, and blocks only while the window is full.
func (s *stream) Write(data []byte) (count int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.writeErr == nil {
		count += s.window.write(data[count:])
		s.wake.Raise()
		if count == len(data) {
			return count, nil
		}
		s.writable.Wait()
	}
	return count, s.writeErr
}

// Mark implements Stream.
func (s *stream) Mark(bodies []Body) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, body := range bodies {
		s.window.chunks = s.window.chunks.add(body, s.window.written())
	}
}

// Close makes Read and Write fail. What has been written is still sent. The peer
// is not told.
func (s *stream) Close() error {
	s.mutex.Lock()
	s.closed, s.window.arrived = true, nil
	s.mutex.Unlock()
	s.fail(io.ErrClosedPipe, io.ErrClosedPipe)
	return nil
}

// fail ends reading, writing or both. For each, the first error is kept.
func (s *stream) fail(readErr, writeErr error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.readErr == nil {
		s.readErr = readErr
	}
	if s.writeErr == nil {
		s.writeErr = writeErr
	}
	s.readable.Broadcast()
	s.writable.Broadcast()
}

// accept never blocks, since the window bounds what a peer can send.
func (s *stream) accept(f frame, data string, now time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.readErr != nil && !s.closed {
		return
	}
	fresh, rewound := s.window.accept(f, data, now)
	if s.closed {
		s.window.arrived = nil
	}
	if fresh > 0 {
		s.counters.received.Add(uint64(fresh))
		s.readable.Broadcast()
	}
	if rewound {
		s.counters.resends.Add(1)
	}
	if s.window.room() > 0 {
		s.writable.Broadcast()
	}
	if s.window.urgent() {
		s.wake.Raise()
	} else {
		s.setAlarm(now)
	}
}

// setAlarm makes sure that the sender wakes by the window's next deadline. It leaves a
// timer alone that will fire earlier than needed, so that a busy stream seldom touches it.
// It needs the mutex.
func (s *stream) setAlarm(now time.Time) {
	deadline := s.window.deadline()
	if deadline.IsZero() || s.alarmAt.After(now) && !s.alarmAt.After(deadline) {
		return
	}
	if s.alarmAt = deadline; s.alarm == nil {
		s.alarm = time.AfterFunc(deadline.Sub(now), s.wake.Raise)
	} else {
		s.alarm.Reset(deadline.Sub(now))
	}
}

// take returns the next frame to send, with its data copied into buffer. The sender calls
// it again only once Redis has that frame.
func (s *stream) take(buffer []byte) (f frame, d frameData, ok bool) {
	now := time.Now()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	f, data, fresh, ok := s.window.next(now)
	if s.inFlight = ok; !ok {
		s.setAlarm(now)
		if s.window.unacked.Cap() == 0 {
			buffer = nil
		}
	}
	s.counters.sent.Add(uint64(fresh))
	end, chunks := f.offset+uint64(len(data)), s.window.chunks.from(f.offset)
	return f, frameData{offset: f.offset, data: append(buffer[:0], data...), chunks: chunks[:chunks.before(end)], freshFrom: end - uint64(fresh)}, ok
}

func (s *stream) reroute(now time.Time) {
	s.mutex.Lock()
	s.window.reroute(now)
	s.mutex.Unlock()
	s.wake.Raise()
}

// arrived reports whether the peer has all that was written.
func (s *stream) arrived() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.window.unacked.Len() == 0
}

// flushed reports whether all that was written has been given to Redis.
func (s *stream) flushed() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return !s.inFlight && !s.window.urgent()
}
