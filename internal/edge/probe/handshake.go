package probe

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"

	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// Handshake runs the server's side of TLS. It logs a failure, but only at debug
// level if it is one that a health check causes.
func Handshake(ctx context.Context, conn tlsrecord.Conn, log *slog.Logger) error {
	err := conn.HandshakeContext(ctx)
	if err == nil {
		return nil
	}
	level := slog.LevelInfo
	// crypto/tls has no error values for these. The second is its answer to the SSL 3
	// greeting of HAProxy's ssl-hello-chk, which takes a refusal for a sign of life.
	if text := err.Error(); Left(err) || errors.Is(err, context.Canceled) ||
		strings.HasSuffix(text, "client didn't provide a certificate") || strings.HasSuffix(text, "unsupported versions: []") {
		level = slog.LevelDebug
	}
	log.Log(ctx, level, "TLS handshake failed", "address", conn.RemoteAddr(), "cause", err)
	return err
}

// Left reports whether an error says only that the connection was closed or reset.
func Left(err error) bool {
	if failed, is := errors.AsType[*net.OpError](err); is {
		// A TLS alert has this type too, with another Op.
		return (failed.Op == "read" || failed.Op == "write") && !failed.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
