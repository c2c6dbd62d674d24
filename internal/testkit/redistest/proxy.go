package redistest

import (
	"net"
	"sync"
	"sync/atomic"
)

// A Proxy stands between a server and its clients, and fails on demand.
type Proxy struct {
	server   atomic.Pointer[Server]
	listener net.Listener
	// muted loses the replies, and severed the commands too.
	muted, severed atomic.Bool
	workers        sync.WaitGroup

	mutex   sync.Mutex
	sockets map[net.Conn]bool
	blocked bool
}

// Proxy returns a new way to the server.
func (s *Server) Proxy() *Proxy {
	s.t.Helper()
	listener, err := net.Listen("tcp", loopback(0))
	check(s.t, err)
	p := &Proxy{listener: listener, sockets: map[net.Conn]bool{}}
	p.server.Store(s)
	p.workers.Go(p.accept)
	s.t.Cleanup(func() {
		_ = listener.Close()
		p.Block()
		p.workers.Wait()
	})
	return p
}

// URL returns what a broker needs to reach the server through the proxy.
func (p *Proxy) URL() string { return p.server.Load().access.url("", p.listener.Addr().String(), nil) }

// Redirect sends new connections to another server, as a service's address does after a failover.
func (p *Proxy) Redirect(to *Server) { p.server.Store(to) }

// Cut closes the connections of the moment, and ends Mute and Sever.
func (p *Proxy) Cut() {
	p.mutex.Lock()
	sockets := p.sockets
	p.sockets = map[net.Conn]bool{}
	p.mutex.Unlock()
	for socket := range sockets {
		_ = socket.Close()
	}
	p.muted.Store(false)
	p.severed.Store(false)
}

// Mute loses every reply until the next Cut. Commands still reach the server.
func (p *Proxy) Mute() { p.muted.Store(true) }

// Sever loses everything until the next Cut, and closes nothing, as a broken cable does.
func (p *Proxy) Sever() { p.severed.Store(true) }

// Block cuts the connections, and closes new ones until Unblock.
func (p *Proxy) Block() {
	p.setBlocked(true)
	p.Cut()
}

// Unblock undoes Block.
func (p *Proxy) Unblock() { p.setBlocked(false) }

func (p *Proxy) setBlocked(blocked bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.blocked = blocked
}

func (p *Proxy) accept() {
	for {
		near, err := p.listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", p.server.Load().Address())
		if err != nil {
			_ = near.Close()
			continue
		}
		if !p.admit(near, far) {
			_, _ = near.Close(), far.Close()
			continue
		}
		p.workers.Go(func() { p.forward(near, far, false) })
		p.workers.Go(func() { p.forward(far, near, true) })
	}
}

func (p *Proxy) admit(near, far net.Conn) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.blocked {
		p.sockets[near], p.sockets[far] = true, true
	}
	return !p.blocked
}

func (p *Proxy) forward(from, to net.Conn, replies bool) {
	defer func() { _, _ = from.Close(), to.Close() }()
	buffer := make([]byte, 64<<10)
	// A connection that has lost some bytes must not carry later ones.
	for muted := false; ; {
		count, err := from.Read(buffer)
		if err != nil {
			return
		}
		if muted = muted || p.severed.Load() || replies && p.muted.Load(); muted {
			continue
		}
		if _, err := to.Write(buffer[:count]); err != nil {
			return
		}
	}
}
