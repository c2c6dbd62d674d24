package apiclient

import (
	"cmp"
	"context"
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
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s did not answer within %s, though it may still carry out the request; --timeout waits longer", c.server, c.timeout)
	}
	return fmt.Errorf("the request to %s broke off (%w); check that the broker runs, and that this is its --http address", c.server, err)
}

// refusal explains an answer whose status is not a success.
func (c *Client) refusal(response *http.Response) error {
	if response.StatusCode == http.StatusUnauthorized {
		return c.unauthorized()
	}
	var problem struct{ Title, Detail string }
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "application/problem+json") ||
		json.NewDecoder(io.LimitReader(response.Body, maxProblemBytes)).Decode(&problem) != nil {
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
