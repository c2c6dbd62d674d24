//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/internal/testkit/tcplink"
)

// bridgedPace has a lead of two of the largest windows, so that no bridge waits for messages.
var bridgedPace = load.Pace{QoS: 1, Batch: 1024, Ahead: 32 * 1024}

// centrePrograms are the paths of the brokers that a bridge leads to, whichever are measured.
type centrePrograms struct{ heirmq, mosquitto string }

// findCentres follows findPrograms, which may have built HeirMQ.
func (p *plan) findCentres(ctx context.Context) (err error) {
	if !slices.ContainsFunc(p.scenarios, func(s scenario) bool { return s.bridged }) {
		return nil
	}
	if p.centres.heirmq = p.heirmqPath; p.heirmqPath == "" {
		if p.centres.heirmq, err = buildHeirMQ(ctx, p.dir); err != nil {
			return err
		}
	}
	if p.centres.mosquitto, err = findMosquitto(); err != nil {
		return errors.New("scenario bridge needs mosquitto as a centre; install it")
	}
	return nil
}

// A route is one row of the bridge scenario.
type route struct {
	label  string
	centre broker
	// mqtt311 takes the place of the version that the bridge speaks by default.
	mqtt311 bool
}

func (c centrePrograms) routes() []route {
	heirmq, unlimited := heirmqBroker("centre", nil), mosquittoBroker()
	heirmq.command[0], unlimited.command[0] = c.heirmq, c.mosquitto
	usual := withUsualWindow(unlimited)
	return []route{
		{label: "to HeirMQ", centre: heirmq},
		{label: "to Mosquitto", centre: usual},
		{label: "to Mosquitto, in MQTT 3.1.1", centre: usual, mqtt311: true},
		{label: "to Mosquitto with max_inflight_messages 0", centre: unlimited},
	}
}

// withUsualWindow leaves a Mosquitto its default limit on messages in flight. Its queues stay
// unlimited, so it drops nothing.
func withUsualWindow(mosquitto broker) broker {
	mosquitto.config = strings.Replace(mosquitto.config, "max_inflight_messages 0\n", "", 1)
	return mosquitto
}

// bridgedTo gives a broker the plainest bridge that takes the load's topics to an address at QoS 1.
func (b broker) bridgedTo(address string, mqtt311 bool) broker {
	if b.kind == kindMosquitto { // MQTT 3.1.1 is its default.
		b = withUsualWindow(b)
		b.config += fmt.Sprintf("connection centre\naddress %s\ntopic bench/# out 1\n", address)
		return b
	}
	if b.config == "" {
		b.command = slices.Concat(b.command, []string{"--config", "{config}"})
	}
	b.config += fmt.Sprintf("\n[[bridge]]\nid = \"centre\"\nurl = \"mqtt://%s\"\ntopics = [{ filter = \"bench/#\", qos = 1 }]\n", address)
	if mqtt311 {
		b.config += "protocol = \"3.1.1\"\n"
	}
	return b
}

func bridge(t *trial) (figures []figure, err error) {
	if t.clients.Transport != load.TCP {
		return nil, errors.New("the scenario is for -transport tcp")
	}
	edge := t.broker
	for index, route := range t.centres.routes() {
		t.stop()
		rate, err := t.crossBridge(edge, route, filepath.Join(t.folder, strconv.Itoa(index)))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", route.label, err)
		}
		figures = append(figures, figure{"messages per second, " + route.label, rate, unitRate})
	}
	return figures, nil
}

// crossBridge starts a centre and an edge broker, and returns the messages a second from a publisher
// at the edge to a subscriber at the centre.
func (t *trial) crossBridge(edge broker, route route, folder string) (rate float64, err error) {
	if err := t.startCentre(route.centre, filepath.Join(folder, "centre")); err != nil {
		return 0, err
	}
	centrePort := t.clients.Ports[0]
	link, err := tcplink.New("127.0.0.1:"+strconv.Itoa(centrePort), t.linkDelay)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	t.broker = edge.bridgedTo(link.Address(), route.mqtt311)
	pace := bridgedPace
	if t.queueLead > 0 && edge.kind == kindMosquitto { // HeirMQ's default queue has no limit
		t.broker.config = strings.Replace(t.broker.config, "max_queued_messages 0\n", "", 1)
		pace.Batch, pace.Ahead = max(t.queueLead/20, 1), t.queueLead
	}
	if err := t.startNode(edge.name, filepath.Join(folder, "edge")); err != nil {
		return 0, err
	}
	t.clients.Ports = append(t.clients.Ports, centrePort)
	if t.loop, err = load.NewLoop(t.ctx, t.clients); err != nil {
		return 0, err
	}
	traffic, err := t.loop.NewTraffic(load.Shape{Groups: 1, Publishers: 1, Subscribers: 1, Session: load.Persistent, Pace: pace})
	// These wait for the bridge to connect, and for the answers to its own requests. Mosquitto 2.0.11
	// lets a message pass its queue if its state's PUBACK comes while the window is full.
	for steps := 0; steps < 4 && err == nil; steps++ {
		err = traffic.Step()
	}
	if err != nil {
		return 0, err
	}
	// The rate is taken while the line is full, since filling and emptying it take round trips.
	err = traffic.FlowDuring(func() error {
		if err := t.loop.Pause(t.warmUp); err != nil {
			return err
		}
		began, before := time.Now(), t.loop.Deliveries()
		err := cmp.Or(t.loop.Pause(t.duration), t.loop.Until(func() bool { return t.loop.Deliveries() > before }))
		rate = float64(t.loop.Deliveries()-before) / time.Since(began).Seconds()
		return err
	})
	return rate, cmp.Or(err, t.loop.Settle())
}

// startCentre runs it on the load's CPUs, so that the edge has the broker's to itself.
func (t *trial) startCentre(centre broker, folder string) (err error) {
	defer func(cpus process.CPUs) { t.brokerCPUs = cpus }(t.brokerCPUs)
	if t.brokerCPUs, err = process.AllowedCPUs(); err != nil {
		return err
	}
	t.broker = centre
	return t.startNode(centre.name, folder)
}
