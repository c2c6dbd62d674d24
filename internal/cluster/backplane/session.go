package backplane

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// pingInterval is how long a connection may be silent before it is tested.
	pingInterval = 2 * time.Second
	// topologyInterval is how often the client asks a Redis Cluster who the primaries are.
	// It limits how long the client stays with one that has been replaced.
	topologyInterval = 2 * time.Second
	bufferBytes      = 32 << 10
)

// A session is one valkey client, from connecting until a failure. Ending it closes every
// socket at once, which the library would not do while a reply is awaited.
type session struct {
	location  *location
	timeout   time.Duration
	encrypter encrypter
	client    valkey.Client
	dials     *atomic.Uint64

	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

// connect returns a session with servers that have passed inspection. It lasts
// until ctx ends, or it is ended.
func (c *Client) connect(ctx context.Context) (*session, error) {
	s := &session{location: &c.location, timeout: c.timeout, encrypter: encrypter{location: &c.location}, dials: &c.dials}
	err := s.encrypter.reload()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	s.ctx, s.end = context.WithCancelCause(ctx)
	if c.location.mode == sentinel {
		err = c.openPrimary(s)
	} else if err = c.open(s, c.location.addresses...); err != nil {
		err = c.location.explainConnecting(err, isAnswer(err))
	}
	if err != nil {
		s.close(err)
		return nil, err
	}
	return s, nil
}

// open gives a session its client, if the servers pass inspection.
func (c *Client) open(s *session, addresses ...string) error {
	client, err := valkey.NewClient(s.options(addresses...))
	if err == nil {
		err = c.inspect(s.ctx, client)
	}
	if err == nil {
		s.client = client
	} else if client != nil {
		client.Close()
	}
	return err
}

func (s *session) options(addresses ...string) valkey.ClientOption {
	l := s.location
	return valkey.ClientOption{
		InitAddress: addresses, Username: l.username, Password: l.password, SelectDB: l.database,
		// The library goes by TLSConfig to choose among the ports that a Redis Cluster announces.
		TLSConfig: s.encrypter.last.Load(), DialCtxFn: s.dial,
		Dialer: net.Dialer{Timeout: s.timeout, KeepAlive: pingInterval}, ConnWriteTimeout: s.timeout,
		ForceSingleClient: l.mode != clustered,
		ClusterOption:     valkey.ClusterOption{ShardsRefreshInterval: topologyInterval, MaxMovedRedirections: 8},
		// Callers batch and retry for themselves. With a connection to itself, a
		// command is written and read by its caller's goroutine, and a renewal never
		// waits behind a large entry.
		DisableAutoPipelining: true, DisableRetry: true, DisableCache: true,
		PipelineMultiplex: -1, RingScaleEachConn: 4, BlockingPoolCleanup: time.Minute, BlockingPoolMinSize: 1,
		ReadBufferEachConn: bufferBytes, WriteBufferEachConn: bufferBytes,
		ClientSetInfo: valkey.DisableClientSetInfo,
	}
}

func (s *session) close(cause error) {
	s.end(cause)
	if s.client != nil {
		s.client.Close()
	}
	s.workers.Wait()
}

func (s *session) dial(ctx context.Context, address string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialer.Timeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	plain, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	s.dials.Add(1)
	tied := &socket{Conn: plain, untie: context.AfterFunc(s.ctx, func() { _ = plain.Close() })}
	if !s.location.secure {
		return tied, nil
	}
	encrypted, err := s.encrypter.handshake(ctx, tied, address)
	if err != nil {
		_ = tied.Close()
		return nil, err
	}
	return encrypted, nil
}

// A socket closes when its session ends.
type socket struct {
	net.Conn
	untie func() bool
}

func (s *socket) Close() error {
	s.untie()
	return s.Conn.Close()
}
