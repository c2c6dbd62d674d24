//go:build linux

package load

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const closed = -1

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
	input := c.loop.input[:]
	kept := copy(input, c.partial)
	count, err := c.transfer(unix.SYS_RECVFROM, input[kept:])
	switch {
	case count > 0:
		rest, err := c.handleAll(input[:kept+count])
		c.partial = append(c.partial[:0], rest...)
		return err
	case errors.Is(err, unix.EAGAIN):
		return nil
	case c.leaving:
		c.loop.awaited--
		c.reset()
		return nil
	case err != nil:
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return ErrClosed
}

// wake has the loop flush this client before it next sleeps.
func (c *Client) wake() {
	if !c.awake {
		c.awake = true
		c.loop.woken = append(c.loop.woken, c)
	}
}

func (c *Client) flush() error {
	if len(c.unsent) > 0 {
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

// write sends data, and replaces c.unsent with what the socket did not take.
func (c *Client) write(data []byte) error {
	count, err := c.transfer(unix.SYS_SENDTO, data)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("write: %w", err)
	}
	c.unsent = append(c.unsent[:0], data[count:]...)
	if blocked := len(c.unsent) > 0; blocked != c.blocked {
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
}

// reset closes without TIME_WAIT, which would use up the local ports.
func (c *Client) reset() {
	_ = unix.SetsockoptLinger(c.descriptor, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	c.Kill()
}
