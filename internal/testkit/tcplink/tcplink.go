// Package tcplink is a TCP proxy on loopback that stands for the line between a site and its
// centre. It can be slow, break at any byte, or be down. The tests and the benchmark share it.
package tcplink

import (
	"io"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	readBytes = 64 << 10
	// maxReadsUnderWay bounds what a connection holds in each direction. It is more than any
	// window of messages needs, so that the line limits no sender.
	maxReadsUnderWay = 1 << 14
	// handshakeBytes covers a bridge's CONNECT and first requests.
	handshakeBytes = 200
	// luckyFactor is how much more a few connections may carry. If none outlasted a sender's whole
	// window, that would repeat the window for ever.
	luckyFactor = 32
	// longestStall is how long one direction may go on after the other has broken.
	longestStall = 30 * time.Millisecond
)

// A Link takes connections on a port of its own, and joins each to its target.
type Link struct {
	listener *net.TCPListener
	delay    time.Duration
	workers  sync.WaitGroup

	mu     sync.Mutex
	target string
	open   map[*connection]bool
	counts Counts
	tap    func(io.Reader)
	// random is nil unless connections are to break, most of them within usualBytes.
	random     *rand.Rand
	usualBytes int
}

// Counts are those of a link's connections.
type Counts struct {
	// Joined is all so far, and Open those of the moment.
	Joined, Open int
	// Closed and Reset are those that have broken at random, in either way.
	Closed, Reset int
}

// A connection has the caller's socket, and then the target's.
type connection struct {
	sockets [2]*net.TCPConn
	// lasts is how many bytes may come from each. After a stall it then breaks, and reset says how.
	lasts [2]int
	stall time.Duration
	reset bool
}

// New returns a link to a HOST:PORT, which every byte takes delay to cross, in either direction.
func New(target string, delay time.Duration) (*Link, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, delay: delay, target: target, open: make(map[*connection]bool)}
	l.workers.Go(func() {
		for near, err := listener.AcceptTCP(); err == nil; near, err = listener.AcceptTCP() {
			l.join(near)
		}
	})
	return l, nil
}

// Address is the HOST:PORT that stands for the target's.
func (l *Link) Address() string { return l.listener.Addr().String() }

// Close ends the link and its connections, and waits for that.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Plug("")
	l.workers.Wait()
}

// Plug closes the connections of the moment, and gives the link another target. With none it is down.
func (l *Link) Plug(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
	l.closeAll()
}

// BreakAtRandom closes the connections of the moment. Each later one is closed or reset at some byte:
// most within usualBytes in either direction, one in four within its handshake, and a few much later.
func (l *Link) BreakAtRandom(seed uint64, usualBytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.random, l.usualBytes = rand.New(rand.NewPCG(seed, 0)), usualBytes
	l.closeAll()
}

// Mend closes the connections of the moment, and lets later ones last.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.random = nil
	l.closeAll()
}

// Tap has read called for each later connection, on a goroutine of its own, with the bytes from the
// target as they are passed on. It must read to their end.
func (l *Link) Tap(read func(io.Reader)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tap = read
}

// Counts returns them as they are now.
func (l *Link) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.Open = len(l.open)
	return l.counts
}

func (l *Link) closeAll() {
	for c := range l.open {
		c.close()
	}
	clear(l.open)
}

func (c *connection) close() { _, _ = c.sockets[0].Close(), c.sockets[1].Close() }

// join dials under the lock, so that no connection slips past a Plug.
func (l *Link) join(near *net.TCPConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	far, err := net.Dial("tcp4", l.target)
	if err != nil {
		_ = near.Close()
		return
	}
	c := &connection{sockets: [2]*net.TCPConn{near, far.(*net.TCPConn)}, lasts: [2]int{math.MaxInt, math.MaxInt}}
	if r := l.random; r != nil {
		switch most := l.usualBytes; r.IntN(8) {
		case 0, 1:
			c.lasts = [2]int{most, most}
			c.lasts[r.IntN(2)] = r.IntN(handshakeBytes)
		case 2:
			most *= luckyFactor
			fallthrough
		default:
			c.lasts = [2]int{r.IntN(most), r.IntN(most)}
		}
		c.reset, c.stall = r.IntN(2) == 0, time.Duration(r.Int64N(2)*r.Int64N(int64(longestStall)))
	}
	l.open[c] = true
	l.counts.Joined++
	for from := range c.sockets {
		underWay := make(chan parcel, maxReadsUnderWay)
		l.workers.Go(func() { l.read(c.sockets[from], underWay) })
		to, untap := io.Writer(c.sockets[1-from]), func() error { return nil }
		if read := l.tap; read != nil && from == 1 {
			output, input := io.Pipe()
			to, untap = io.MultiWriter(input, to), input.Close
			l.workers.Go(func() { read(output) })
		}
		l.workers.Go(func() {
			broken := deliver(underWay, to, c.lasts[from])
			if _ = untap(); broken {
				time.Sleep(c.stall)
			}
			l.end(c, broken)
			for range underWay { // so that the reader ends too
				continue
			}
		})
	}
}

// A parcel is the bytes of one read, and when they reach the other end.
type parcel struct {
	data []byte
	due  time.Time
}

func (l *Link) read(from *net.TCPConn, underWay chan<- parcel) {
	defer close(underWay)
	buffer := make([]byte, readBytes)
	for count, err := from.Read(buffer); err == nil; count, err = from.Read(buffer) {
		underWay <- parcel{slices.Clone(buffer[:count]), time.Now().Add(l.delay)}
	}
}

// deliver reports whether it has stopped because the connection is to break.
func deliver(underWay <-chan parcel, to io.Writer, lasts int) (broken bool) {
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data[:min(len(p.data), lasts)]); err != nil {
			return false
		}
		if lasts -= len(p.data); lasts < 0 {
			return true
		}
	}
	return false
}

func (l *Link) end(c *connection, broken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.open[c] || !broken:
	case c.reset:
		l.counts.Reset++
		_, _ = c.sockets[0].SetLinger(0), c.sockets[1].SetLinger(0)
	default:
		l.counts.Closed++
		// A close with unread input sends a reset, so the FIN goes first.
		_, _ = c.sockets[0].CloseWrite(), c.sockets[1].CloseWrite()
	}
	delete(l.open, c)
	c.close()
}
