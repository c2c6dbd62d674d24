//go:build unix

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Signals and exit statuses need a process, so the test binary starts itself
// with this variable set and then acts as the command.
const actAsCommand = "CLI_TEST_ACT_AS_COMMAND"

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv(actAsCommand) != "" {
		os.Exit(Run(os.Args[1:], os.Environ(), os.Stdout, os.Stderr))
	}
	m.Run()
}

type logRecord struct {
	Message string `json:"msg"`
	Error   string `json:"error"`
	Nearest string `json:"nearest"`
}

// A server is a running `heirmq serve` that listens on mqtt.sock in its folder.
type server struct {
	t       *testing.T
	command *exec.Cmd
	log     *json.Decoder
}

func startServer(t *testing.T, settings string, environ ...string) *server {
	t.Helper()
	// The path of a socket has to be short, which a test's own folder is not.
	folder, err := os.MkdirTemp("", "cli")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	executable, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	command := exec.CommandContext(ctx, executable, "serve", "--config=heirmq.toml", "--listen=unix://mqtt.sock", "--http=off", "--durability=memory")
	command.Dir = folder
	command.Env = append([]string{actAsCommand + "=1", "HEIRMQ_LOG_FORMAT=json"}, environ...)
	stderr, err := command.StderrPipe()
	t.Cleanup(func() {
		cancel()
		_ = command.Wait()
	})
	if err != nil {
		t.Fatal(err)
	}
	s := &server{t: t, command: command, log: json.NewDecoder(stderr)}
	s.writeSettings(settings)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *server) writeSettings(settings string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.command.Dir, "heirmq.toml"), []byte(settings), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) signal(signal syscall.Signal) {
	s.t.Helper()
	if err := s.command.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) awaitLog(message string) logRecord {
	s.t.Helper()
	for {
		var record logRecord
		if err := s.log.Decode(&record); err != nil {
			s.t.Fatalf("waiting for the log to say %q: %v", message, err)
		}
		if strings.Contains(record.Message, message) {
			return record
		}
	}
}

// connect makes an MQTT 5 connection and returns it with its CONNACK's body.
func (s *server) connect() (net.Conn, []byte) {
	s.t.Helper()
	connection, err := net.Dial("unix", filepath.Join(s.command.Dir, "mqtt.sock"))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = connection.Close() })
	if _, err := connection.Write([]byte("\x10\x0e\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x01c")); err != nil {
		s.t.Fatal(err)
	}
	var header [2]byte
	if _, err := io.ReadFull(connection, header[:]); err != nil || header[0] != 0x20 {
		s.t.Fatalf("got % x, %v; want a CONNACK", header, err)
	}
	body := make([]byte, header[1])
	if _, err := io.ReadFull(connection, body); err != nil {
		s.t.Fatal(err)
	}
	return connection, body
}

func (s *server) wantReceiveMaximum(want byte) {
	s.t.Helper()
	const receiveMaximumProperty = 0x21
	if _, connack := s.connect(); !bytes.Contains(connack, []byte{receiveMaximumProperty, 0, want}) {
		s.t.Errorf("CONNACK % x lacks a Receive Maximum of %d", connack, want)
	}
}

func TestStopSignalsShutDownCleanly(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			s := startServer(t, "")
			s.awaitLog("listening")
			connection, _ := s.connect()
			s.signal(signal)
			s.awaitLog("shutting down")

			const disconnect, serverShuttingDown = 0xe0, 0x8b
			if last, err := io.ReadAll(connection); err != nil || len(last) < 3 || last[0] != disconnect || last[2] != serverShuttingDown {
				t.Errorf("the client got % x, %v; want DISCONNECT 0x8B", last, err)
			}
			// The broker lingers until its clients close too.
			_ = connection.Close()
			if err := s.command.Wait(); err != nil {
				t.Errorf("the command ended with %v", err)
			}
		})
	}
}

func TestHangupReloadsAndABadReloadChangesNothing(t *testing.T) {
	s := startServer(t, "receive-maximum = 5")
	s.awaitLog("listening")
	s.wantReceiveMaximum(5)

	s.writeSettings("receive-maximum = 6\nmax_sessions = 1")
	s.signal(syscall.SIGHUP)
	if record := s.awaitLog("reload failed"); !strings.HasPrefix(record.Error, "heirmq.toml:2: unknown setting") {
		t.Errorf("the reason is %q", record.Error)
	}
	s.wantReceiveMaximum(5)

	s.writeSettings("receive-maximum = 7")
	s.signal(syscall.SIGHUP)
	s.awaitLog("settings reloaded")
	s.wantReceiveMaximum(7)
}

func TestHangupChangesTheLogLevel(t *testing.T) {
	s := startServer(t, "log-level = 'warn'", "HEIRMQ_MAX_SESSION=1")
	if record := s.awaitLog("unknown environment variable"); record.Nearest != "HEIRMQ_MAX_SESSIONS" {
		t.Errorf("the suggestion is %q", record.Nearest)
	}
	s.writeSettings("log-level = 'info'")
	s.signal(syscall.SIGHUP)
	if record := s.awaitLog(""); record.Message != "settings reloaded" {
		t.Errorf("the first record after the warning is %q", record.Message)
	}
}
