// Package apiclient calls the operators' HTTP API. Its errors are single
// sentences for the person who ran a command.
package apiclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
)

const (
	pageItems      = 1000
	maxAnswerBytes = 256 << 20
	dialTimeout    = 5 * time.Second
)

// A Client talks to one broker.
type Client struct {
	server  string
	token   string
	timeout time.Duration
	http    *http.Client
	// local is set if the server is on this machine.
	local bool
	// search is nil unless [Client.FindToken] has looked for the token.
	search *tokenSearch
}

// Options say how to reach a broker.
type Options struct {
	// Server is a URL or host:port.
	Server string
	// Token may be empty.
	Token string
	// PlainTokens lets the token go in plain HTTP to another machine.
	PlainTokens bool
	// Roots sign the certificate of an https server; nil for the system's.
	Roots *x509.CertPool
	// Timeout bounds each request, but of a stream only its start.
	Timeout time.Duration
}

// New returns a client of a broker.
func New(options Options) (*Client, error) {
	server, token, timeout := options.Server, options.Token, options.Timeout
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	base, err := url.Parse(server)
	switch {
	case err != nil || base.Host == "" || strings.ContainsAny(server, "?#"):
		return nil, errors.New("the server is a URL such as http://127.0.0.1:8080")
	case base.User != nil:
		return nil, errors.New("the server's URL takes no login; give the token with --token-file")
	case base.Scheme != "http" && base.Scheme != "https":
		return nil, fmt.Errorf("%s is not an http or https URL; the server is the broker's --http address, such as http://127.0.0.1:8080", server)
	case timeout <= 0:
		return nil, errors.New("the timeout must be longer than zero")
	}
	local, proxy := config.LoopbackHost(base.Hostname()), http.ProxyFromEnvironment
	if local {
		proxy = nil // however the name is spelt, since a token that was found must stay on this machine
	} else if base.Scheme == "http" && token != "" && !options.PlainTokens {
		return nil, fmt.Errorf("the token would cross the network to %s unencrypted; give --server an https URL, "+
			"or add --allow-plain-tokens if you trust the network", base.Host)
	}
	return &Client{
		local:   local,
		server:  strings.TrimRight(base.String(), "/"),
		token:   token,
		timeout: timeout,
		http: &http.Client{
			Transport: &http.Transport{
				Proxy:                 proxy,
				DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
				TLSClientConfig:       &tls.Config{RootCAs: options.Roots},
				TLSHandshakeTimeout:   dialTimeout,
				ResponseHeaderTimeout: timeout,
			},
			// A redirect would turn a write into a GET that seems to succeed.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Close releases the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// segment makes one level of a path from any name. Left as they are, "." and
// ".." would lead to another route.
func segment(name string) string {
	return "/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

// open sends a request and returns the body of a successful answer.
func (c *Client) open(ctx context.Context, method, route string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.server+"/api/v1/"+route, body)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unanswered(err)
	}
	if response.StatusCode/100 != 2 {
		defer func() { _ = response.Body.Close() }()
		return nil, c.refusal(response)
	}
	return response.Body, nil
}

// nothing is the answer of a route that answers 204.
type nothing struct{}

func call[Answer any](ctx context.Context, c *Client, method, route string, body io.Reader) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	content, err := c.open(ctx, method, route, body)
	if err != nil {
		return answer, err
	}
	defer func() { _ = content.Close() }()

	encoded, err := io.ReadAll(io.LimitReader(content, maxAnswerBytes+1))
	_, wantsNothing := any(answer).(nothing)
	switch {
	case err != nil:
		return answer, c.unanswered(err)
	case len(encoded) > maxAnswerBytes:
		return answer, fmt.Errorf("the answer from %s is over the limit of %d bytes", c.server, maxAnswerBytes)
	case wantsNothing && len(encoded) == 0:
		return answer, nil
	case json.Unmarshal(encoded, &answer) != nil:
		return answer, c.foreign("something other than the JSON that was expected")
	}
	return answer, nil
}

func get[Answer any](ctx context.Context, c *Client, route string) (Answer, error) {
	return call[Answer](ctx, c, http.MethodGet, route, nil)
}

func send[Answer, Body any](ctx context.Context, c *Client, method, route string, body Body) (answer Answer, err error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return answer, err
	}
	return call[Answer](ctx, c, method, route, bytes.NewReader(encoded))
}

func (c *Client) remove(ctx context.Context, route string) error {
	_, err := call[nothing](ctx, c, http.MethodDelete, route, nil)
	return err
}

// list yields the items of every page, and ends after the first error.
func list[Item any](ctx context.Context, c *Client, route string, query url.Values) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		query.Set("limit", strconv.Itoa(pageItems))
		query.Del("after")
		for {
			page, err := get[api.Page[Item]](ctx, c, route+"?"+query.Encode())
			if err == nil && page.Next != "" && page.Next == query.Get("after") {
				err = c.foreign("the same page twice")
			}
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.Set("after", page.Next)
		}
	}
}
