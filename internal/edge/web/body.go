package web

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/lobby"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A body counts against the limits as it arrives, so a client cannot take up
// room by only announcing a size.
type body struct {
	io.ReadCloser
	settings  *Settings
	announced int64
	taken     int64
	buffered  *gauge
	conn      *lobby.Conn
	copies    int
}

// A body takes so many times its size: while it is put together, and if it is then parsed.
const gatheredCopies, parsedCopies = 2, 3

func (s *Server) limitBody(r *http.Request, settings *Settings, copies int) *body {
	return &body{ReadCloser: r.Body, settings: settings, announced: r.ContentLength, buffered: &s.bufferedBytes, conn: leaseOf(r), copies: copies}
}

// awaitMemory slows a web publisher as the broker does one that it reads from.
func (s *Server) awaitMemory(ctx context.Context, r *http.Request) error {
	return s.options.Sessions().Broker().Memory().Await(ctx, r.ContentLength)
}

func (b *body) Read(into []byte) (int, error) {
	if b.announced > b.settings.MaxBodyBytes {
		return 0, b.tooLarge()
	}
	n, err := b.ReadCloser.Read(into)
	switch {
	case b.taken+int64(n) > b.settings.MaxBodyBytes:
		return 0, b.tooLarge()
	case !b.buffered.take(int64(n), b.settings.MaxBufferedBytes):
		return 0, packet.Errorf(packet.ServerBusy, "the bodies under way are at their limit of %d bytes", b.settings.MaxBufferedBytes)
	}
	if b.taken += int64(n); b.taken > trustedBytes && !b.conn.Take(n, b.copies) {
		return 0, packet.Errorf(packet.ServerBusy, "%v", lobby.ErrNoRoom)
	}
	return n, err
}

func (b *body) tooLarge() error {
	return packet.Errorf(packet.PacketTooLarge, "the body is over the limit of %d bytes", b.settings.MaxBodyBytes)
}

func (b *body) release() { b.buffered.Add(-b.taken) }

// trustedBytes is the largest announced size for which memory is taken at once.
const trustedBytes = 4 << 10

func (b *body) readAll() (data []byte, err error) {
	if b.announced >= 0 && b.announced <= trustedBytes {
		data = make([]byte, b.announced)
		_, err = io.ReadFull(b, data)
	} else {
		data, err = io.ReadAll(b)
	}
	switch {
	case err == nil, reasonOf(err).Failed():
		return data, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, api.Problemf(http.StatusRequestTimeout, "the body did not arrive within %v", b.settings.Timeout)
	}
	return nil, api.Problemf(http.StatusBadRequest, "the body: %v", err)
}
