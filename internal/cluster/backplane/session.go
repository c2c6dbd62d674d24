package backplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// pingInterval is how long a connection may be silent before it is tested.
	pingInterval = 2 * time.Second
	// topologyInterval is how often the client asks who the primaries are. It limits how
	// long the client stays with a replaced primary if it misses the notification.
	topologyInterval = 2 * time.Second
	bufferBytes      = 32 << 10
)

// A session is one valkey client, from connecting until a failure. Ending it closes every
// socket at once, which the library would not do while a reply is awaited.
type session struct {
	client valkey.Client
	ctx    context.Context
	end    context.CancelCauseFunc
}

// connect returns a session with servers that have passed inspection. It lasts
// until ctx ends, or it is ended.
func (c *Client) connect(ctx context.Context) (*session, error) {
	// The files are read anew each time, so that they can be replaced.
	secure, err := c.location.loadTLS()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	s := &session{}
	s.ctx, s.end = context.WithCancelCause(ctx)
	options := c.options(secure)
	options.DialCtxFn = s.dial
	if s.client, err = valkey.NewClient(options); err == nil {
		err = inspect(s.ctx, s.client, c.location.mode, c.timeout)
	}
	if err != nil {
		var answer *valkey.ValkeyError
		err = c.location.explainConnecting(err, errors.As(err, &answer))
		s.close(err)
		return nil, err
	}
	return s, nil
}

func (c *Client) options(secure *tls.Config) valkey.ClientOption {
	l := &c.location
	dialer := net.Dialer{Timeout: c.timeout, KeepAlive: pingInterval}
	return valkey.ClientOption{
		InitAddress: l.addresses, Username: l.username, Password: l.password, SelectDB: l.database,
		TLSConfig: secure, Dialer: dialer, ConnWriteTimeout: c.timeout,
		ForceSingleClient: l.mode == standalone,
		Sentinel: valkey.SentinelOption{
			MasterSet: l.primary, Username: l.sentinelUsername, Password: l.sentinelPassword,
			TLSConfig: secure, Dialer: dialer, TopologyRefreshInterval: topologyInterval,
		},
		ClusterOption: valkey.ClusterOption{ShardsRefreshInterval: topologyInterval, MaxMovedRedirections: 8},
		// Callers batch and retry for themselves. With a connection to itself, a
		// command is written and read by its caller's goroutine, and a renewal never
		// waits behind a large entry.
		DisableAutoPipelining: true, DisableRetry: true, DisableCache: true,
		PipelineMultiplex: -1, RingScaleEachConn: 4, BlockingPoolCleanup: time.Minute,
		ReadBufferEachConn: bufferBytes, WriteBufferEachConn: bufferBytes,
		ClientSetInfo: valkey.DisableClientSetInfo,
	}
}

func (s *session) close(cause error) {
	s.end(cause)
	if s.client != nil {
		s.client.Close()
	}
}

func (s *session) dial(ctx context.Context, address string, dialer *net.Dialer, secure *tls.Config) (net.Conn, error) {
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
	tied := &socket{Conn: plain, untie: context.AfterFunc(s.ctx, func() { _ = plain.Close() })}
	if secure == nil {
		return tied, nil
	}
	secure = secure.Clone()
	secure.ServerName, _, _ = net.SplitHostPort(address)
	encrypted := tls.Client(tied, secure)
	if err := encrypted.HandshakeContext(ctx); err != nil {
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
