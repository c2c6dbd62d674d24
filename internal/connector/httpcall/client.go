// Package httpcall is what the connectors that speak HTTP share: a client that calls only what is
// allowed, and what its answers mean.
package httpcall

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/heirmq/heirmq/internal/access/allowlist"
)

const (
	maxReplyBytes       = 1 << 20
	maxReplyHeaderBytes = 64 << 10
	maxIdlePerHost      = 64
	idleTimeout         = 30 * time.Second
)

// A Client calls the URLs on an allow-list, and no others: it uses no proxy and
// follows no redirect. It never changes; a reload makes a new one. A URL may
// hold a secret, so its errors give the host at most.
type Client struct {
	allowed   allowlist.List
	timeout   time.Duration
	transport *http.Transport
}

// NewClient trusts the system's authorities if roots is nil.
func NewClient(allowed allowlist.List, roots *x509.CertPool, timeout time.Duration) *Client {
	return &Client{allowed: allowed, timeout: timeout, transport: &http.Transport{
		// A dial goes on after its request has timed out, so it has bounds of its own.
		DialContext:            (&net.Dialer{Timeout: timeout}).DialContext,
		TLSHandshakeTimeout:    timeout,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost:    maxIdlePerHost,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxReplyHeaderBytes,
		DisableCompression:     true,
	}}
}

// Check says why the client would not call a URL, or returns nil.
func (c *Client) Check(target string) error {
	_, _, err := c.allowed.Check(target)
	return err
}

// A Reply is a server's answer, of any status.
type Reply struct {
	Status int
	Header http.Header
	// Body is the first MiB; Cut is set if there was more.
	Body []byte
	Cut  bool
}

// Refusal describes a status that is not a success, and is otherwise nil.
func (r *Reply) Refusal() error {
	switch r.Status / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("the answer was %d, a redirect, which the broker does not follow", r.Status)
	}
	return fmt.Errorf("the answer was %d %s", r.Status, http.StatusText(r.Status))
}

// Blames reports whether an answer finds fault with the request's body or its type. Other
// refusals are about the caller, the address or the server, and any message would meet them.
func (r *Reply) Blames() bool {
	switch r.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

// Post sends a request that does no harm if it arrives twice. It takes header for its own.
func (c *Client) Post(ctx context.Context, target string, header http.Header, body []byte) (*Reply, error) {
	return c.call(ctx, http.MethodPost, target, header, body)
}

// Delete is Post for that method.
func (c *Client) Delete(ctx context.Context, target string, header http.Header) (*Reply, error) {
	return c.call(ctx, http.MethodDelete, target, header, nil)
}

func (c *Client) call(ctx context.Context, method, target string, header http.Header, body []byte) (*Reply, error) {
	checked, _, err := c.allowed.Check(target)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer came within %v", c.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, checked.String(), bytes.NewReader(body))
	if err != nil {
		return nil, withoutURL(err)
	}
	request.Header = header
	header.Set("User-Agent", "HeirMQ")
	// This lets net/http try again when the server has just closed an idle
	// connection. A nil header is not sent.
	header["Idempotency-Key"] = nil
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	if err != nil {
		return nil, fmt.Errorf("the answer broke off: %w", err)
	}
	kept := min(len(answer), maxReplyBytes)
	return &Reply{Status: response.StatusCode, Header: response.Header, Body: answer[:kept], Cut: kept < len(answer)}, nil
}

// Probe reports whether a URL's server takes connections. It sends nothing.
func (c *Client) Probe(ctx context.Context, target string) error {
	_, address, err := c.allowed.Check(target)
	if err != nil {
		return err
	}
	conn, err := c.transport.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Close drops the connections that are kept between calls.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func withoutURL(err error) error {
	if failure, is := errors.AsType[*url.Error](err); is {
		return failure.Err
	}
	return err
}
