package apiclient

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	maxEventBytes = 1 << 20
	// tarEndBytes is the size of the two empty blocks that end a tar archive.
	tarEndBytes = 1024
)

// Trace calls each for what happens to a client. It returns nil once ctx ends.
func (c *Client) Trace(ctx context.Context, id string, each func(api.TraceEvent) error) error {
	stream, err := c.open(ctx, http.MethodGet, clientRoute(id, "/trace"), nil)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()

	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() && lines.Err() == nil {
		var event api.TraceEvent
		if json.Unmarshal(lines.Bytes(), &event) != nil {
			return c.foreign("something other than a trace")
		}
		if err := each(event); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the broker at %s ended the trace", c.server)
}

// Backup copies the broker's data to archive, and returns its size. After an
// error, what was written is of no use.
func (c *Client) Backup(ctx context.Context, archive io.Writer) (sizeBytes int64, err error) {
	stream, err := c.open(ctx, http.MethodGet, "backup", nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = stream.Close() }()

	copied := &countingWriter{Writer: archive}
	err = readWholeTar(io.TeeReader(stream, copied), copied)
	if err != nil && copied.err == nil {
		err = fmt.Errorf("the backup from %s is incomplete: %w", c.server, err)
	}
	return copied.count, err
}

// readWholeTar does not rely on HTTP to report a cut, which a proxy may hide.
// Nor does archive/tar, which accepts an archive that stops between two files.
func readWholeTar(stream io.Reader, read *countingWriter) error {
	for files := tar.NewReader(stream); ; {
		before := read.count
		_, err := files.Next()
		switch {
		case errors.Is(err, io.EOF) && read.count-before < tarEndBytes:
			return io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, stream)
			return err
		case err != nil:
			return err
		}
		if _, err := io.Copy(io.Discard, files); err != nil {
			return err
		}
	}
}

type countingWriter struct {
	io.Writer
	count int64
	err   error
}

func (w *countingWriter) Write(data []byte) (written int, err error) {
	written, w.err = w.Writer.Write(data)
	w.count += int64(written)
	return written, w.err
}
