package transport

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/internal/broker"
)

const (
	// readBytes is the most that one connection is read in one turn of its loop.
	readBytes = 64 << 10
	// maxSpareBytes bounds what a socket may hold for having sent half of readBytes.
	maxSpareBytes = 512 << 10
)

type loops struct {
	all     []*loop
	running sync.WaitGroup
}

func startLoops() (*loops, error) {
	ls := new(loops)
	for range runtime.GOMAXPROCS(0) {
		p, err := newPoller()
		if err != nil {
			ls.stop()
			return nil, err
		}
		l := &loop{poller: p, sockets: make(map[int32]*socket), buffer: make([]byte, readBytes)}
		ls.all = append(ls.all, l)
		ls.running.Go(l.run)
	}
	return ls, nil
}

func (ls *loops) stop() {
	for _, l := range ls.all {
		l.post(task{kind: stopLoop})
	}
	ls.running.Wait()
}

func (ls *loops) adopt(b *broker.Broker, a arrival) error {
	s, err := newSocket(a)
	if err == nil {
		// Taken in turn, clients that connect in pairs would put every publisher on one of two loops.
		s.loop, s.broker = ls.all[rand.IntN(len(ls.all))], b
		s.loop.post(task{kind: addSocket, socket: s, peer: a.peer})
	}
	return err
}

// A task is something that another goroutine wants of a loop.
type task struct {
	kind   taskKind
	socket *socket
	peer   broker.Peer
	rest   [][]byte
}

type taskKind byte

const (
	addSocket taskKind = iota
	resumeSocket
	closeSocket
	stopLoop
)

// A loop serves many sockets from one goroutine. In each turn it reads every
// socket that has input, and then writes once to each that has output.
type loop struct {
	poller *poller

	mu      sync.Mutex
	tasks   []task
	stopped bool
	// posted is set while tasks is not empty.
	posted atomic.Bool

	// The rest is the loop's goroutine's.
	sockets   map[int32]*socket
	buffer    []byte
	spares    sync.Pool // of *[]byte, in which large packets have been gathered
	backlog   []*socket // with more to read than one turn's share
	lingering []*lingerer
	broker    *broker.Broker
	worker    *broker.Worker
	extraTurn bool // this turn has followed the last without a yield
	stopping  bool
}

func (l *loop) post(e task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return
	}
	l.tasks = append(l.tasks, e)
	if !l.posted.Swap(true) {
		l.poller.wake()
	}
}

func (l *loop) run() {
	for busy := false; !l.stopping || len(l.sockets) > 0; {
		var events []unix.EpollEvent
		if busy {
			events = l.poller.poll()
		} else {
			events = l.poller.wait()
		}
		backlog := l.backlog
		l.backlog = nil
		for _, event := range events {
			if s := l.sockets[event.Fd]; s != nil {
				l.handle(s, event.Events)
			}
		}
		for _, s := range backlog {
			s.backlog = false
			l.read(s)
		}
		l.runErrands()
		l.endLingering()
		busy = l.worker != nil && l.worker.Flush() || len(l.backlog) > 0
		l.yield()
	}
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.poller.close()
}

// yield lets other goroutines run. A loop that always finds events would
// otherwise keep its core from them for a whole time slice.
//
// A turn that has left input unread is first followed by one more. On a busy core the commit
// stream would run between the two, and the rest of that input would need a sync of its own.
func (l *loop) yield() {
	if l.extraTurn = !l.extraTurn && len(l.backlog) > 0; !l.extraTurn {
		runtime.Gosched()
	}
}

// workerFor returns a worker of the socket's broker, which is another than the
// last only after a restart.
func (l *loop) workerFor(s *socket) *broker.Worker {
	if l.broker != s.broker {
		for l.worker != nil && l.worker.Flush() {
			continue
		}
		l.broker, l.worker = s.broker, s.broker.NewWorker()
	}
	return l.worker
}

func (l *loop) handle(s *socket, events uint32) {
	s.hungUp = s.hungUp || events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0
	if (events&unix.EPOLLIN != 0 || s.hungUp) && !s.backlog {
		l.read(s)
	}
	switch {
	case events&unix.EPOLLOUT == 0 && !s.hungUp, s.closed:
	case s.lingering != nil:
		l.writeRest(s)
	default:
		if room := s.secure.push(); room {
			s.frames.writable()
			s.conn.Writable(l.workerFor(s))
		}
	}
}

func (l *loop) read(s *socket) {
	if s.paused || s.ended || s.closed {
		return
	}
	if cause := s.over(); cause != nil && s.lingering == nil {
		s.conn.Closed(l.workerFor(s), cause)
		return
	}
	w := l.workerFor(s)
	if s.lingering == nil && s.secure != nil && w.Strained() && s.secure.inputBytes.Load() == 0 && s.waitingBytes() > smallRecordBytes {
		if s.paused = s.conn.Postpone(w); s.paused { // crypto/tls would read a whole record
			return
		}
	}
	// A large packet is gathered in the socket's own buffer, which grows with
	// what has arrived and not with what is claimed.
	gathering := len(s.unread) > readBytes/2
	var input []byte
	if gathering {
		input = slices.Grow(s.unread, readBytes)
	} else {
		input = l.buffer[:copy(l.buffer, s.unread)]
	}
	room := input[len(input):min(cap(input), len(input)+s.conn.ReadBytes(w, 4*readBytes))]
	count, more, err := s.fetch(room)
	if gathering {
		s.unread = input
		s.noteUnread(w)
	}
	if err != nil {
		l.end(s, err)
		return
	}
	if more {
		l.readLater(s)
	}
	if s.lingering == nil {
		l.take(s, input, count, gathering)
	}
}

// take is for the bytes that have just been read, past the end of input.
func (l *loop) take(s *socket, input []byte, count int, owned bool) {
	// A WebSocket's own frames do not count as hearing from the client.
	if size := s.frames.unwrap(input[len(input):][:count]); size > 0 {
		l.receive(s, input[:len(input)+size], owned)
	}
	if s.over() != nil {
		l.readLater(s) // which ends it, though only after any pause
	}
}

func (l *loop) readLater(s *socket) {
	if !s.backlog {
		s.backlog = true
		l.backlog = append(l.backlog, s)
	}
}

// receive hands input to the broker, and keeps what it does not use.
func (l *loop) receive(s *socket, input []byte, owned bool) {
	w := l.workerFor(s)
	used, paused := s.conn.Receive(w, input)
	switch s.paused = paused; {
	case used == len(input):
		l.drop(s)
	case owned && used == 0:
		s.unread = input
	default:
		rest := len(input) - used
		if cap(s.unread) > max(maxSpareBytes, 2*rest) { // the start of a packet must not keep the last one's buffer
			s.unread = nil
		}
		if rest > readBytes/2 && rest > cap(s.unread) {
			s.unread = l.takeSpare()
		}
		s.unread = append(s.unread[:0], input[used:]...)
	}
	if s.noteUnread(w); w.Pressing() {
		w.Flush()
	}
}

// drop takes a socket's buffer, and may keep it for the next large packet.
func (l *loop) drop(s *socket) {
	if size := cap(s.unread); size > readBytes && size <= maxSpareBytes {
		l.spares.Put(new(s.unread))
	}
	s.unread = nil
}

func (l *loop) takeSpare() []byte {
	if spare, found := l.spares.Get().(*[]byte); found {
		return *spare
	}
	return nil
}

func (l *loop) end(s *socket, cause error) {
	s.ended, s.unread = true, nil
	if s.lingering != nil {
		l.writeRest(s)
	} else {
		s.conn.Closed(l.workerFor(s), cause)
	}
}

func (l *loop) runErrands() {
	if !l.posted.Load() {
		return
	}
	l.mu.Lock()
	tasks := l.tasks
	l.tasks = nil
	l.posted.Store(false)
	l.mu.Unlock()
	for _, e := range tasks {
		switch s := e.socket; e.kind {
		case addSocket:
			l.add(s, e.peer)
		case resumeSocket:
			if s.paused {
				l.receive(s, s.unread, true)
				l.readLater(s)
			}
		case closeSocket:
			l.linger(s, e.rest)
		case stopLoop:
			l.stopping = true
		}
	}
}

func (l *loop) add(s *socket, peer broker.Peer) {
	w := l.workerFor(s)
	s.conn, l.sockets[s.fd] = w.Accept(s.frames.link(s), peer), s
	if err := l.poller.add(int(s.fd), unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLRDHUP); err != nil {
		l.end(s, err)
		return
	}
	if early := s.unread; len(early) > 0 {
		s.unread = nil
		l.take(s, early[:0], len(early), true)
	}
	if s.secure != nil {
		l.readLater(s) // TLS may hold records that came with its handshake.
	}
}

func (l *loop) close(s *socket) {
	if !s.closed {
		if s.closed = true; s.lingering != nil {
			s.lingering.lease.End()
			s.lingering.rest = nil
		}
		delete(l.sockets, s.fd)
		l.poller.remove(int(s.fd))
		_ = unix.Close(int(s.fd))
	}
}
