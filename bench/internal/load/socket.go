//go:build linux

package load

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	closed = -1
	// readBytes is the least that one read has room for.
	readBytes = 256 << 10
	// longPartialBytes is the size from which an incomplete packet is too long to copy before
	// every read.
	longPartialBytes = 16 << 10
)

// ErrClosed means that the broker ended a connection unasked.
var ErrClosed = errors.New("the broker closed the connection")

// dial starts a connection. If it fails later, the first read or write says so.
func (c *Client) dial(port int) error {
	descriptor, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	c.descriptor = descriptor
	c.loop.add(c)
	if err := unix.SetsockoptInt(descriptor, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
		return fmt.Errorf("set TCP_NODELAY: %w", err)
	}
	address := unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}
	if err := unix.Connect(descriptor, &address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return fmt.Errorf("connect: %w", err)
	}
	return c.watch(unix.EPOLL_CTL_ADD)
}

func (c *Client) watch(operation int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(c.descriptor)}
	if c.blocked {
		event.Events |= unix.EPOLLOUT
	}
	if err := unix.EpollCtl(c.loop.epoll, operation, c.descriptor, &event); err != nil {
		return fmt.Errorf("watch a socket: %w", err)
	}
	return nil
}

func (c *Client) read() error {
	input, ended := c.receive(c.takeInput())
	rest, err := c.handleAll(input)
	c.keep(input, rest)
	switch {
	case err != nil || ended == nil:
		return err
	case c.leaving:
		c.await(-1)
		c.reset()
		return nil
	}
	return fmt.Errorf("%w: %w", ErrClosed, ended)
}

// takeInput returns a buffer that starts with the incomplete packet, if there is one.
func (c *Client) takeInput() []byte {
	if len(c.partial) >= longPartialBytes {
		input := c.partial
		c.partial = nil
		return input
	}
	last := len(c.loop.inputs) - 1
	if last < 0 {
		return append(make([]byte, 0, wire.MaxPacketBytes+readBytes), c.partial...)
	}
	input := c.loop.inputs[last]
	c.loop.inputs = c.loop.inputs[:last]
	return append(input, c.partial...)
}

// keep saves the incomplete packet at the end of input. If that is long, the client keeps
// the whole shared buffer instead of copying it.
func (c *Client) keep(input, rest []byte) {
	if len(rest) >= longPartialBytes {
		c.partial = input[:copy(input, rest)]
		return
	}
	c.partial = append(c.partial[:0], rest...)
	c.loop.inputs = append(c.loop.inputs, input[:0])
}

// receive appends what has come to input, and says why if no more will.
func (c *Client) receive(input []byte) (_ []byte, ended error) {
	room := input[len(input):cap(input)]
	if c.tunnel != nil {
		room = c.loop.sealed[:]
	}
	count, err := c.transfer(unix.SYS_RECVFROM, room)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return input, nil
	case count == 0:
		return input, cmp.Or(err, io.EOF)
	case c.tunnel != nil:
		c.wake() // A handshake may have more to say, or be done.
		return c.tunnel.unseal(input, room[:count])
	}
	return input[:len(input)+count], nil
}

// wake has the loop flush this client before it next sleeps.
func (c *Client) wake() {
	if !c.awake {
		c.awake = true
		c.loop.woken = append(c.loop.woken, c)
	}
}

func (c *Client) flush() error {
	if c.tunnel != nil && c.tunnel.inner == nil {
		return c.send(c.tunnel.outgoing, &c.tunnel.outgoing)
	}
	if len(c.unsent) > 0 || c.tunnel != nil {
		if err := c.write(c.unsent); err != nil {
			return err
		}
	}
	for c.publisher != nil && !c.blocked {
		batch := c.publisher.nextBatch()
		if len(batch) == 0 {
			break
		}
		if err := c.write(batch); err != nil {
			return err
		}
	}
	return nil
}

// write sends data, which is c.unsent unless that is empty.
func (c *Client) write(data []byte) error {
	if c.tunnel == nil {
		return c.send(data, &c.unsent)
	}
	if err := c.tunnel.seal(data); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	c.unsent = c.unsent[:0]
	return c.send(c.tunnel.outgoing, &c.tunnel.outgoing)
}

// send replaces rest with what the socket did not take of data.
func (c *Client) send(data []byte, rest *[]byte) error {
	if len(data) == 0 {
		return nil
	}
	count, err := c.transfer(unix.SYS_SENDTO, data)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("write: %w", err)
	}
	*rest = append((*rest)[:0], data[count:]...)
	if blocked := len(*rest) > 0; blocked != c.blocked {
		c.blocked = blocked
		return c.watch(unix.EPOLL_CTL_MOD)
	}
	return nil
}

// transfer reads or writes without telling Go's scheduler, since the socket never
// blocks, and without the file layer that read and write go through. With small
// batches these calls are nearly all of the load's cost.
func (c *Client) transfer(call uintptr, data []byte) (int, error) {
	count, _, errno := unix.RawSyscall6(call, uintptr(c.descriptor),
		uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(count), nil
}

// Kill closes the socket at once with no DISCONNECT, as a client's death does.
func (c *Client) Kill() {
	if c.descriptor != closed {
		c.loop.clients[c.descriptor] = nil
		// Closing is not enough while a child process that is starting holds a copy.
		_ = unix.EpollCtl(c.loop.epoll, unix.EPOLL_CTL_DEL, c.descriptor, nil)
		_ = unix.Close(c.descriptor)
		c.descriptor = closed
	}
	if c.tunnel != nil {
		c.tunnel.stop()
	}
}

// reset closes without TIME_WAIT, which would use up the local ports.
func (c *Client) reset() {
	_ = unix.SetsockoptLinger(c.descriptor, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	c.Kill()
}
