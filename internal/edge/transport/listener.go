package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/config"
)

type listener struct {
	net.Listener
	spec config.Listener
	// number is that of [auth.Channel.Listener].
	number uint32
	tls    TLS
}

func listen(spec config.Listener) (*listener, error) {
	network := "tcp"
	if spec.Scheme == "unix" {
		network = "unix"
		removeStaleSocket(spec.Address)
	}
	// Multipath TCP is Go's default for listeners, and slows every packet.
	var settings net.ListenConfig
	settings.SetMultipathTCP(false)
	settings.KeepAliveConfig = net.KeepAliveConfig{Enable: true, Idle: tcpKeepAlive, Interval: -1, Count: -1}
	l, err := settings.Listen(context.Background(), network, spec.Address)
	if err != nil {
		return nil, err
	}
	return &listener{Listener: l, spec: spec}, nil
}

// tcpKeepAlive finds dead peers among clients that ask for no MQTT keep-alive.
// It is long, so that it does not wake devices on batteries.
const tcpKeepAlive = 2 * time.Hour

// removeStaleSocket clears the way after a crash. A socket that somebody
// answers on, or any other kind of file, is left for Listen to fail on.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

func (l *listener) url() string { return l.spec.Scheme + "://" + l.Addr().String() + l.spec.Path }

// peer describes a client; state is nil without TLS.
func (l *listener) peer(remote net.Addr, state *tls.ConnectionState) broker.Peer {
	channel := auth.NewChannel(l.spec.Loopback(), state)
	channel.Listener = l.number
	return broker.Peer{Address: addressOf(remote), Channel: channel}
}
