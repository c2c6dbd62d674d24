package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A flood is the clients that make a broker hold too much. They run beside the test's goroutine,
// and take being closed or refused in their stride.
type flood struct {
	// subscribeAt and publishAt are listeners' URLs, and web is that of the applications' server.
	subscribeAt, publishAt, web string
	tls                         *tls.Config

	// accepted and refused count the answers to publishes, and unanswered those that got none.
	accepted, refused, unanswered atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
	ended bool
}

// A floodClient may be nil, after a failure, and then does nothing.
type floodClient struct {
	net.Conn
	in *bufio.Reader
}

// dial keeps the kernel's buffers small, at both ends, so that it is the broker that has to hold things.
func (f *flood) dial(address string) *floodClient {
	target, _ := url.Parse(address)
	dialer := net.Dialer{Timeout: mqtttest.Patience, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 8<<10),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 32<<10),
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1400),
				unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		}), err)
	}}
	conn, err := dialer.DialContext(context.Background(), "tcp", target.Host)
	if err != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conns = append(f.conns, conn); f.ended {
		_ = conn.Close()
	}
	if target.Scheme == "mqtts" {
		conn = tls.Client(conn, f.tls)
	}
	return &floodClient{conn, bufio.NewReaderSize(conn, 16)}
}

// end drops every connection.
func (f *flood) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.conns, f.ended = nil, true
}

func (c *floodClient) write(data []byte) (sent bool) {
	if c == nil {
		return false
	}
	_, err := c.Write(data)
	return err == nil
}

// next returns a packet's type and the start of its body; type 0 at the end.
func (c *floodClient) next() (kind byte, body []byte) {
	if c == nil {
		return 0, nil
	}
	first, _ := c.in.ReadByte()
	size, err := binary.ReadUvarint(c.in)
	if err != nil {
		return 0, nil
	}
	body = make([]byte, min(size, 8))
	if _, err = io.ReadFull(c.in, body); err == nil {
		_, err = c.in.Discard(int(size) - len(body))
	}
	if err != nil {
		return 0, nil
	}
	return first >> 4, body
}

func (c *floodClient) drop() {
	if c != nil {
		_ = c.Close()
	}
}

func (f *flood) connect(address, id string, options ...mqtttest.Option) *floodClient {
	c := f.dial(address)
	c.write(v5.Encode(v5.Hello(id, options...)))
	if kind, body := c.next(); kind != packets.CONNACK || body[1] != 0 {
		c.drop()
		return nil
	}
	return c
}

func (c *floodClient) subscribe(qos byte, filters ...string) *floodClient {
	request := &packets.Subscribe{PacketID: 1}
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, packets.SubOptions{Topic: filter, QoS: qos})
	}
	if c != nil && c.write(v5.Encode(request)) {
		c.next()
	}
	return c
}

func (c *floodClient) leave() {
	if c.write(v5.Encode(new(packets.Disconnect))) {
		_, _ = io.Copy(io.Discard, c)
	}
	c.drop()
}

// each calls do for the numbers below count, so many at once.
func each(count, atOnce int, do func(i int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(atOnce, count) {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	running.Wait()
}

// subscribers connects so many, of which the i-th has the topic flood/(i mod topics).
func (f *flood) subscribers(count, topics int, qos byte, options ...mqtttest.Option) []*floodClient {
	clients := make([]*floodClient, count)
	each(count, 64, func(i int) {
		clients[i] = f.connect(f.subscribeAt, fmt.Sprint("flooded-", i), options...).subscribe(qos, fmt.Sprint("flood/", i%topics))
	})
	return clients
}

// publish sends messages as fast as the broker takes them, and waits until it has answered.
func (f *flood) publish(count int, message func(i int) *packets.Publish) {
	c := f.connect(f.publishAt, "")
	defer c.drop()
	window, over := make(chan struct{}, 1000), make(chan struct{})
	go func() {
		defer close(over)
		for {
			switch kind, body := c.next(); {
			case kind == 0 || kind == packets.PINGRESP:
				return
			case len(body) > 2 && body[2] >= 0x80:
				f.refused.Add(1)
				<-window
			case kind == packets.PUBREC:
				go c.write(v5.Encode(&packets.Pubrel{PacketID: binary.BigEndian.Uint16(body)}))
			default:
				f.accepted.Add(1)
				<-window
			}
		}
	}()
	var batch []byte
	for i := range count {
		p := message(i)
		if p.QoS > 0 {
			p.PacketID = uint16(i%60_000 + 1)
			select {
			case window <- struct{}{}:
			case <-over:
			}
		}
		if batch = append(batch, v5.Encode(p)...); len(batch) >= 64<<10 || len(window) == cap(window) || i == count-1 {
			if !c.write(batch) {
				f.unanswered.Add(int64(count - i))
				return
			}
			batch = batch[:0]
		}
	}
	c.write(v5.Encode(new(packets.Pingreq)))
	<-over
}

// publishEach spreads messages of one size over some of the subscribers' topics.
func (f *flood) publishEach(count, topics, size int, qos byte) {
	payload := bytes.Repeat([]byte{1}, size) // which takes six bytes each in JSON
	f.publish(count, func(i int) *packets.Publish {
		return &packets.Publish{Topic: fmt.Sprint("flood/", i%topics), Payload: payload, QoS: qos}
	})
}

// halfSend has each client send a head and some bytes, until it has or the broker has closed it.
func halfSend(count int, dial func(i int) *floodClient, head []byte, size int, patience time.Duration) {
	clients, piece := make([]*floodClient, count), bytes.Repeat([]byte("x"), min(size, 256<<10))
	each(count, 64, func(i int) { clients[i] = dial(i) })
	each(count, count, func(i int) {
		c := clients[i]
		if c == nil || c.SetWriteDeadline(time.Now().Add(patience)) != nil {
			return
		}
		for sent, open := 0, c.write(head); open && sent < size; sent += len(piece) {
			open = c.write(piece)
		}
	})
}

func (f *flood) halfPackets(count, size int, patience time.Duration) {
	head := binary.AppendUvarint([]byte{0x30}, uint64(size+size/16))
	halfSend(count, func(i int) *floodClient { return f.connect(f.publishAt, fmt.Sprint("half-", i)) }, head, size, patience)
}

func (f *flood) requestHead(call string) string {
	return call + " HTTP/1.1\r\nHost: " + strings.TrimPrefix(f.web, "http://") + "\r\n"
}

func (f *flood) halfRequests(count int, head string, size int) {
	halfSend(count, func(int) *floodClient { return f.dial(f.web) }, []byte(head), size, mqtttest.Patience)
}

func (f *flood) retain(count, nameBytes, payloadBytes int) {
	payload := make([]byte, payloadBytes)
	f.publish(count, func(i int) *packets.Publish {
		return &packets.Publish{Topic: "flood/" + numbered(i, nameBytes), Payload: payload, QoS: 1, Retain: true}
	})
}
