//go:build linux

package load

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
)

// Senders post numbered messages over HTTP, each in a sequence and on a
// connection of its own, with one request under way. They cost far less than
// net/http's client, which would be slower than the server that it measures.
type Senders struct {
	loop    *Loop
	all     []*sender
	flowing bool
	// wantsAcks makes it a fault if an answer does not acknowledge all so far.
	wantsAcks bool
	underWay  int
}

type sender struct {
	*Senders
	client        *Client
	head, payload []byte
	answered      uint64
}

// NewSenders connects to an HTTP server on 127.0.0.1. A sender's index is that of its payloads.
func (l *Loop) NewSenders(port, count int, topic string, wantsAcks bool) *Senders {
	s := &Senders{loop: l, wantsAcks: wantsAcks}
	var login string
	if o := l.options; o.Username != "" {
		login = "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(o.Username+":"+o.Password)) + "\r\n"
	}
	for index := range count {
		client := &Client{loop: l, id: "sender-" + strconv.Itoa(index), descriptor: closed}
		client.sender = &sender{Senders: s, client: client, payload: check.NewPayload(index, l.options.PayloadBytes)}
		client.sender.head = fmt.Appendf(nil, "POST /publish?topic=%s&qos=1 HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n%sContent-Length: %d\r\n"+
			"Heir-Sequence: %s\r\nHeir-Ack-Requested: true\r\nHeir-Message-Number: ", url.QueryEscape(topic), port, login, l.options.PayloadBytes, client.id)
		client.fail(client.dial(port))
		s.all = append(s.all, client.sender)
	}
	return s
}

// Flow posts for a time, and then waits for the last answers.
func (s *Senders) Flow(duration time.Duration) error {
	s.flowing = true
	for _, each := range s.all {
		each.post()
	}
	err := s.loop.Pause(duration)
	if s.flowing = false; err != nil {
		return err
	}
	return s.loop.Until(func() bool { return s.underWay == 0 })
}

// Answered counts the requests that all have had answered.
func (s *Senders) Answered() (total uint64) {
	for _, each := range s.all {
		total += each.answered
	}
	return total
}

// Complete fails unless a ledger has every message that was answered.
func (s *Senders) Complete(ledger *check.Ledger) error {
	for index, each := range s.all {
		if err := ledger.Complete(index, each.answered); err != nil {
			return err
		}
	}
	return nil
}

// Close drops the connections.
func (s *Senders) Close() {
	for _, each := range s.all {
		each.client.reset()
	}
}

func (s *sender) post() {
	c := s.client
	check.SetSequence(s.payload, s.answered)
	c.unsent = strconv.AppendUint(append(c.unsent, s.head...), s.answered+1, 10)
	c.unsent = append(append(c.unsent, "\r\n\r\n"...), s.payload...)
	s.underWay++
	c.wake()
}

// handle takes an answer, which has no body, or returns what there is of it so far.
func (s *sender) handle(data []byte) ([]byte, error) {
	if !bytes.Contains(data, []byte("\r\n\r\n")) {
		return data, nil
	}
	s.answered++
	s.underWay--
	var buffer [48]byte
	ack := append(strconv.AppendUint(append(buffer[:0], "\r\nHeir-Ack: 1-"...), s.answered, 10), "\r\n"...)
	if !bytes.HasPrefix(data, []byte("HTTP/1.1 200 ")) || !bytes.HasSuffix(data, []byte("\r\n\r\n")) || s.wantsAcks && !bytes.Contains(data, ack) {
		return nil, fmt.Errorf("number %d was answered with %.400q", s.answered, data)
	}
	if s.flowing {
		s.post()
	}
	return nil, nil
}
