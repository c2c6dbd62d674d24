package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

const maxProblemBytes = 1 << 20

// unanswered explains a request that got no whole answer.
func (c *Client) unanswered(err error) error {
	if failed, is := errors.AsType[*url.Error](err); is {
		err = failed.Err // without the method and the whole URL
	}
	if dial, is := errors.AsType[*net.OpError](err); is && dial.Op == "dial" {
		return fmt.Errorf("no broker answers at %s (%w); start one with heirmq serve, or name another with --server", c.server, dial.Err)
	}
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		return fmt.Errorf("the certificate of %s is signed by an authority that is not known; name that authority's file with --ca-file", c.server)
	}
	if refused, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return fmt.Errorf("the certificate of %s is refused: %w", c.server, refused.Err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%s speaks plain HTTP; the broker needs http-tls-cert for HTTPS", c.server)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s did not answer within %s, though it may still carry out the request; --timeout waits longer", c.server, c.timeout)
	}
	return fmt.Errorf("the request to %s broke off (%w); check that the broker runs, and that this is its --http address", c.server, err)
}

// refusal explains an answer whose status is not a success.
func (c *Client) refusal(response *http.Response) error {
	var problem struct{ Title, Detail string }
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxProblemBytes)) // a part is no problem in JSON
	described := strings.HasPrefix(response.Header.Get("Content-Type"), "application/problem+json") && json.Unmarshal(body, &problem) == nil
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return c.unauthorized(problem.Detail)
	case !described && response.StatusCode == http.StatusBadRequest && response.TLS == nil && bytes.Contains(body, []byte("HTTPS")):
		return fmt.Errorf("%s speaks HTTPS; give --server an https URL", c.server)
	case !described:
		return c.foreign(response.Status)
	}
	cause := cmp.Or(problem.Detail, problem.Title, response.Status)
	if response.StatusCode == http.StatusNotFound {
		return &api.Error{Kind: api.ErrNotFound, Cause: cause}
	}
	return errors.New(cause)
}

// foreign explains an answer that HeirMQ never gives.
func (c *Client) foreign(answer string) error {
	return fmt.Errorf("%s answered %s; check that this is a HeirMQ broker's --http address", c.server, answer)
}
