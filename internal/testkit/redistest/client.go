package redistest

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// Do runs a command that must succeed. It returns the reply as text, with a line
// for each element of an array.
func (s *Server) Do(args ...string) string {
	s.t.Helper()
	return strings.Join(s.List(args...), "\n")
}

// List runs a command that must succeed, and returns the elements of its reply.
// Nested arrays are flattened.
func (s *Server) List(args ...string) []string {
	s.t.Helper()
	reply, err := s.Try(args...)
	if err != nil {
		s.t.Fatalf("%s: %v", args[0], err)
	}
	return reply
}

// Try is List for a command that may fail. Any goroutine may call it.
func (s *Server) Try(args ...string) ([]string, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.socket.Close() }()
	return c.do(args...)
}

// A Subscription is a Redis client that listens to channels.
type Subscription struct {
	server *Server
	client *client
}

// Subscribe listens to the channels that match a Redis pattern.
func (s *Server) Subscribe(pattern string) *Subscription {
	s.t.Helper()
	c, err := s.dial()
	check(s.t, err)
	s.t.Cleanup(func() { _ = c.socket.Close() })
	_, err = c.do("PSUBSCRIBE", pattern)
	check(s.t, err)
	return &Subscription{server: s, client: c}
}

// Next waits for a message.
func (s *Subscription) Next() (channel, payload string) {
	s.server.t.Helper()
	check(s.server.t, s.client.socket.SetDeadline(time.Now().Add(patience)))
	message, err := s.client.read(nil)
	check(s.server.t, err)
	return message[2], message[3]
}

// A client speaks RESP2 itself, so that tests look at Redis independently of the
// library that the broker uses.
type client struct {
	socket  net.Conn
	replies *bufio.Reader
}

func (s *Server) dial() (*client, error) {
	var socket net.Conn
	var err error
	if dialer := (&net.Dialer{Timeout: patience}); s.access.Certificate != nil {
		socket, err = tls.DialWithDialer(dialer, "tcp", s.Address(), s.access.Certificate.client)
	} else {
		socket, err = dialer.Dial("tcp", s.Address())
	}
	if err != nil {
		return nil, err
	}
	c := &client{socket: socket, replies: bufio.NewReader(socket)}
	if s.access.Password != "" {
		if _, err := c.do("AUTH", s.access.Password); err != nil {
			return nil, errors.Join(err, socket.Close())
		}
	}
	return c, nil
}

func (c *client) do(args ...string) ([]string, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if err := c.socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	if _, err := c.socket.Write(request); err != nil {
		return nil, err
	}
	return c.read(nil)
}

// read appends the elements of one reply.
func (c *client) read(elements []string) ([]string, error) {
	line, err := c.replies.ReadString('\n')
	if err != nil {
		return nil, err
	}
	text := strings.TrimSuffix(line[1:], "\r\n")
	switch line[0] {
	case '-':
		return nil, errors.New(text)
	case '+', ':':
		return append(elements, text), nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return elements, err
	}
	if line[0] == '$' {
		value := make([]byte, count+len("\r\n"))
		_, err := io.ReadFull(c.replies, value)
		return append(elements, string(value[:count])), err
	}
	for ; count > 0 && err == nil; count-- {
		elements, err = c.read(elements)
	}
	return elements, err
}
