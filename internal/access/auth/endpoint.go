package auth

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	maxAnswerBytes = 1 << 20
	dialTimeout    = 10 * time.Second
	idleTimeout    = 30 * time.Second
)

// newHTTPClient uses no proxy and follows no redirect, so that passwords go only
// where the operator said.
func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			// A dial goes on after its request has timed out, so it has bounds of its own.
			DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSHandshakeTimeout:    dialTimeout,
			MaxConnsPerHost:        2 * maxHookRequests, // the two hooks may share a host
			MaxIdleConnsPerHost:    maxHookRequests,
			IdleConnTimeout:        idleTimeout,
			MaxResponseHeaderBytes: maxAnswerBytes,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// An endpoint is a URL that the operator named. The URL may hold a secret, so
// errors and logs give its host at most.
type endpoint struct {
	ctx       context.Context
	client    *http.Client
	url, host string
	timeout   time.Duration
	// token is a bearer token, or empty.
	token string
}

func newEndpoint(ctx context.Context, client *http.Client, text string, timeout time.Duration) (*endpoint, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return nil, errors.New("the URL is not of the form http://HOST/PATH or https://HOST/PATH")
	}
	return &endpoint{ctx: ctx, client: client, url: text, host: parsed.Host, timeout: timeout}, nil
}

// call POSTs a JSON question, or with nil GETs.
func (e *endpoint) call(question []byte) (status int, answer []byte, err error) {
	ctx, cancel := context.WithTimeout(e.ctx, e.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.url, bytes.NewReader(question))
	if err != nil {
		return 0, nil, withoutURL(err)
	}
	if question != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
		// Asking twice does no harm. This lets net/http retry when the server has
		// just closed an idle connection; a nil header is not sent.
		request.Header["Idempotency-Key"] = nil
	}
	if e.token != "" {
		request.Header.Set("Authorization", "Bearer "+e.token)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return 0, nil, withoutURL(err)
	}
	defer func() { _ = response.Body.Close() }()
	if answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes+1)); err != nil {
		return 0, nil, err
	}
	if len(answer) > maxAnswerBytes {
		return 0, nil, fmt.Errorf("the answer is over the limit of %d bytes", maxAnswerBytes)
	}
	return response.StatusCode, answer, nil
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
