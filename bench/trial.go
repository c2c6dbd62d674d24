//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	probeInterval = 2 * time.Millisecond
	logTailBytes  = 400
)

// trial is one run of one scenario: a broker's processes, and a loop of clients for it.
type trial struct {
	settings
	ctx    context.Context
	broker broker
	folder string
	// httpPort is that of the node that is asked. redisPort and httpPorts, which has each
	// node's, are only for a cluster.
	httpPort, redisPort int
	httpPorts           []int
	processes           process.Group
	loop                *load.Loop
}

func runTrial(ctx context.Context, settings settings, scenario scenario, broker broker) (figures []figure, err error) {
	broker = broker.over(settings.clients.Transport)
	broker.command = slices.Concat(broker.command, scenario.heirmqFlags)
	t := &trial{settings: settings, ctx: ctx, broker: broker}
	if t.folder, err = os.MkdirTemp(settings.dir, "run-"); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(t.folder) }()
	defer t.stop()
	if err := t.makeCertificate(); err != nil {
		return nil, err
	}
	if err = t.start(); err == nil {
		figures, err = scenario.measure(t)
	}
	if err == nil {
		err = t.loop.Settle()
	}
	if err != nil {
		return nil, t.withLog(err)
	}
	return figures, nil
}

// start runs the broker on the trial's folder, and returns once it has accepted a CONNECT.
func (t *trial) start() (err error) {
	switch t.broker.kind {
	case kindCluster:
		err = t.startCluster()
	case kindPeerCluster:
		err = t.startPeerCluster()
	default:
		err = t.startNode(t.broker.name, filepath.Join(t.folder, "data"))
	}
	if err == nil {
		t.loop, err = load.NewLoop(t.ctx, t.clients)
	}
	return err
}

// startNode runs the broker's command, and points the clients at it alone.
func (t *trial) startNode(name, data string) error {
	port, httpPort, err := freePorts()
	if err != nil {
		return err
	}
	t.clients.Ports, t.httpPort = []int{port}, httpPort
	command, err := t.prepareCommand(name, data)
	if err != nil {
		return err
	}
	if err := t.launch(command); err != nil {
		return err
	}
	if err := t.awaitBroker(t.probe); err != nil {
		return fmt.Errorf("the broker did not start: %w", err)
	}
	return t.processes[len(t.processes)-1].CheckAlone()
}

func (t *trial) launch(command *exec.Cmd) error {
	log, err := os.OpenFile(t.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	command.Stdout, command.Stderr = log, log
	started, err := process.Start(command, t.brokerCPUs)
	if err == nil {
		t.processes = append(t.processes, started)
	}
	return err
}

// stop kills the broker with no warning, and drops every client.
func (t *trial) stop() {
	t.processes.Kill()
	t.processes = nil
	if t.loop != nil {
		t.loop.Close()
		t.loop = nil
	}
}

// prepareCommand takes more placeholders, each followed by its value.
func (t *trial) prepareCommand(node, data string, more ...string) (*exec.Cmd, error) {
	config := data + ".conf"
	if err := os.MkdirAll(data, 0o700); err != nil {
		return nil, err
	}
	fill := strings.NewReplacer(append(more, "{port}", strconv.Itoa(t.clients.Ports[0]), "{http-port}", strconv.Itoa(t.httpPort),
		"{redis-port}", strconv.Itoa(t.redisPort), "{node}", node, "{dir}", data, "{config}", config, "{cert}", t.certPath(), "{key}", t.keyPath())...)
	if err := os.WriteFile(config, []byte(fill.Replace(t.broker.config)), 0o600); err != nil {
		return nil, err
	}
	command := exec.Command(t.broker.command[0])
	for _, word := range t.broker.command[1:] {
		command.Args = append(command.Args, fill.Replace(word))
	}
	command.Env = plainEnvironment()
	return command, nil
}

// plainEnvironment leaves out the settings that would silently replace HeirMQ's defaults.
func plainEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "HEIRMQ_") })
}

func (t *trial) awaitBroker(probe func() error) error {
	for deadline := time.Now().Add(t.clients.Patience); ; time.Sleep(probeInterval) {
		if err := t.processes.Exited(); err != nil {
			return err
		}
		if err := probe(); !stillStarting(err) || time.Now().After(deadline) {
			return err
		}
	}
}

func (t *trial) probe() error {
	loop, err := load.NewLoop(t.ctx, t.clients)
	if err != nil {
		return err
	}
	defer loop.Close()
	loop.Connect("probe", load.Clean)
	return loop.Answered()
}

func (t *trial) httpAddress() string { return "127.0.0.1:" + strconv.Itoa(t.httpPort) }

func (t *trial) probeHTTP() error {
	conn, err := net.Dial("tcp4", t.httpAddress())
	if err != nil {
		return err
	}
	return conn.Close()
}

func stillStarting(err error) bool {
	if refusal, ok := errors.AsType[wire.RefusedError](err); ok {
		return refusal.Unavailable()
	}
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, load.ErrClosed) || errors.Is(err, errNotReady)
}

func (t *trial) logPath() string { return filepath.Join(t.folder, "broker.log") }

// withLog adds the broker's last words to err, since its folder is about to go.
func (t *trial) withLog(err error) error {
	log, openErr := os.Open(t.logPath())
	if openErr != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	_, _ = log.Seek(-logTailBytes, io.SeekEnd) // A shorter log is read from its start.
	tail, _ := io.ReadAll(io.LimitReader(log, logTailBytes))
	if len(tail) == 0 {
		return err
	}
	return fmt.Errorf("%w; its log ends %q", err, tail)
}

func freePorts() (mqtt, http int, err error) {
	ports, err := manyFreePorts(2)
	if err != nil {
		return 0, 0, err
	}
	return ports[0], ports[1], nil
}

// manyFreePorts holds each open while it finds the rest, so that they differ.
func manyFreePorts(count int) ([]int, error) {
	ports := make([]int, count)
	for index := range ports {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		ports[index] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}
