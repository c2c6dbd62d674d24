//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
)

// senders post numbered messages, each in a sequence of its own.
type senders interface {
	Flow(time.Duration) error
	Answered() uint64
	Complete(*check.Ledger) error
	Close()
}

func leanSenders(t *trial, port int, wantsAcks bool) senders {
	return t.loop.NewSenders(port, webSenders, webTopic, wantsAcks)
}

// clientSenders are [load.Senders] as an application would write them: a
// goroutine each, and net/http's client.
type clientSenders struct {
	options   load.Options
	url       string
	client    http.Client
	wantsAcks bool
	answered  [webSenders]uint64
}

func newClientSenders(t *trial, port int, wantsAcks bool) senders {
	return &clientSenders{
		options: t.clients, url: fmt.Sprintf("http://127.0.0.1:%d/publish?topic=%s&qos=1", port, webTopic), wantsAcks: wantsAcks,
		client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: webSenders, ResponseHeaderTimeout: t.clients.Patience}},
	}
}

func (s *clientSenders) Flow(duration time.Duration) error {
	var faults [webSenders]error
	var running sync.WaitGroup
	end := time.Now().Add(duration)
	for index := range webSenders {
		running.Go(func() {
			for more := true; more; more = faults[index] == nil && time.Now().Before(end) {
				faults[index] = s.post(index)
			}
		})
	}
	running.Wait()
	return cmp.Or(faults[:]...)
}

func (s *clientSenders) post(index int) error {
	payload, number := check.NewPayload(index, s.options.PayloadBytes), strconv.FormatUint(s.answered[index]+1, 10)
	check.SetSequence(payload, s.answered[index])
	request, err := http.NewRequest(http.MethodPost, s.url, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Heir-Sequence": {strconv.Itoa(index)}, "Heir-Message-Number": {number}, "Heir-Ack-Requested": {"true"}}
	if s.options.Username != "" {
		request.SetBasicAuth(s.options.Username, s.options.Password)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if ack := response.Header.Get("Heir-Ack"); response.StatusCode != http.StatusOK || s.wantsAcks && ack != "1-"+number {
		return fmt.Errorf("number %s of sender %d was answered with %s and %q", number, index, response.Status, ack)
	}
	s.answered[index]++
	return nil
}

func (s *clientSenders) Answered() (total uint64) {
	for _, count := range s.answered {
		total += count
	}
	return total
}

func (s *clientSenders) Complete(ledger *check.Ledger) error {
	for index, count := range s.answered {
		if err := ledger.Complete(index, count); err != nil {
			return err
		}
	}
	return nil
}

func (s *clientSenders) Close() { s.client.CloseIdleConnections() }
