package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

// A call is one request and its answer.
type call struct {
	*http.Request
	out http.ResponseWriter
	// broker, webhooks and bridges begin the call's audit entry, so no handler can make a change that has none.
	broker   func() Broker
	webhooks func() Webhooks
	bridges  func() Bridges
	// catchUp is the broker's, which changes nothing and so begins no entry.
	catchUp func(context.Context) error
	// id and message are the path's first and second variable, decoded.
	id, message string
	query       url.Values
	paging      api.Paging
	// begun is set once it is too late for a problem to be the answer.
	begun  bool
	caller caller
	// recheck says why the caller would not be let in any more, if that is so.
	recheck func() error
	// lasting is set while each write depends on that.
	lasting bool
	// audit is nil for a call that is not audited.
	audit *auditedWriter
	// allowsControls is Options.AllowControlCharacters.
	allowsControls func() bool
}

func (c *call) escapedPath() string { return cmp.Or(c.URL.RawPath, c.URL.EscapedPath()) }

// A handler either answers a call, or returns why it cannot.
type handler func(*call) error

// answers makes the handler of a route that answers 200 with JSON.
func answers[Answer any](do func(*call) (Answer, error)) handler {
	return func(c *call) error {
		answer, err := do(c)
		if err != nil {
			return err
		}
		return sendJSON(c, http.StatusOK, answer)
	}
}

// takes is answers for a route that has a body.
func takes[Body, Answer any](do func(*call, Body) (Answer, error)) handler {
	return answers(func(c *call) (answer Answer, err error) {
		body, err := readBody[Body](c)
		if err != nil {
			return answer, err
		}
		return do(c, body)
	})
}

// acts makes the handler of a route that answers 204.
func acts(do func(*call) error) handler {
	return func(c *call) error {
		err := do(c)
		if err == nil {
			c.out.WriteHeader(http.StatusNoContent)
		}
		return err
	}
}

func sendJSON[Answer any](c *call, status int, answer Answer) error {
	encoded, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return c.send(status, "application/json", append(encoded, '\n'))
}

// sendLines returns a function that adds one line of JSON to the answer, at once.
func sendLines[Line any](c *call) func(Line) error {
	c.out.Header().Set("Content-Type", "application/x-ndjson")
	lines := json.NewEncoder(c)
	return func(line Line) error {
		if err := lines.Encode(line); err != nil {
			return err
		}
		return http.NewResponseController(c.out).Flush()
	}
}

func (c *call) send(status int, contentType string, body []byte) error {
	c.out.Header().Set("Content-Type", contentType)
	c.out.WriteHeader(status)
	_, err := c.Write(body)
	return err
}

// Write adds to the answer, and gives up on a reader that has stopped.
func (c *call) Write(data []byte) (int, error) {
	c.begun = true
	if err := http.NewResponseController(c.out).SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	if c.lasting {
		if err := c.recheck(); err != nil {
			return 0, err
		}
	}
	return c.out.Write(data)
}
