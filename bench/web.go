//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"time"

	"github.com/heirmq/heirmq/bench/internal/check"
	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	webSenders = 50
	webTurns   = 10
	webTopic   = "bench/web"
)

// An httpSide is one of the two servers that the web scenario compares.
type httpSide struct {
	senders senders
	cpuTime func() (time.Duration, error)
	used    usage
}

func webPublishing(t *trial, connect func(t *trial, port int, wantsAcks bool) senders) ([]figure, error) {
	const collector = "collector"
	if err := errors.Join(t.awaitBroker(t.probeHTTP), t.leaveSession(collector, webTopic)); err != nil {
		return nil, err
	}
	yardstick, port, err := t.startNothing()
	if err != nil {
		return nil, err
	}
	defer yardstick.Kill()
	heirmq := &httpSide{senders: connect(t, t.httpPort, true), cpuTime: t.processes.CPUTime}
	nothing := &httpSide{senders: connect(t, port, false), cpuTime: yardstick.CPUTime}
	if err := errors.Join(heirmq.senders.Flow(t.warmUp), nothing.senders.Flow(t.warmUp)); err != nil {
		return nil, err
	}
	for range webTurns {
		if err := errors.Join(heirmq.meter(t.duration/webTurns), nothing.meter(t.duration/webTurns)); err != nil {
			return nil, err
		}
	}
	heirmq.senders.Close()
	nothing.senders.Close()

	ledger := check.NewLedger(0, webSenders, t.clients.PayloadBytes)
	t.loop.Connect(collector, load.Resumed).Receive = func(message *wire.Publish) error {
		_, err := ledger.Record(message.Payload)
		return err
	}
	if err := t.receive(int(heirmq.senders.Answered())); err != nil {
		return nil, err
	}
	return []figure{
		{"requests per second", heirmq.rate(), unitRate},
		{"the empty handler's", nothing.rate(), unitRate},
		{"HeirMQ ÷ the empty handler", heirmq.rate() / nothing.rate(), unitPlain},
		{"broker busy", heirmq.busy(), unitShare},
		{"empty handler busy", nothing.busy(), unitShare},
	}, heirmq.senders.Complete(ledger)
}

// startNothing runs the empty handler where the broker runs.
func (t *trial) startNothing() (_ *process.Process, port int, _ error) {
	path, err := build(t.ctx, t.folder, "bench/internal/nothing")
	if err != nil {
		return nil, 0, err
	}
	if port, _, err = freePorts(); err != nil {
		return nil, 0, err
	}
	address := fmt.Sprint("127.0.0.1:", port)
	started, err := process.Start(exec.Command(path, address), t.brokerCPUs)
	if err != nil {
		return nil, 0, err
	}
	err = t.awaitBroker(func() error {
		conn, err := net.Dial("tcp4", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		started.Kill()
		return nil, 0, fmt.Errorf("the empty handler did not start: %w", err)
	}
	return started, port, nil
}

func (s *httpSide) meter(duration time.Duration) error {
	cpuBefore, beforeErr := s.cpuTime()
	began, answered := time.Now(), s.senders.Answered()
	flowErr := s.senders.Flow(duration)
	s.used.wall += time.Since(began)
	cpuAfter, afterErr := s.cpuTime()
	s.used.deliveries += s.senders.Answered() - answered
	s.used.brokerCPU += cpuAfter - cpuBefore
	return errors.Join(beforeErr, flowErr, afterErr)
}

func (s *httpSide) rate() float64 { return float64(s.used.deliveries) / s.used.wall.Seconds() }

func (s *httpSide) busy() float64 { return s.used.brokerCPU.Seconds() / s.used.wall.Seconds() }
