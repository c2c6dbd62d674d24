package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

// A problem is an error as RFC 9457 writes it.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p *problem) Error() string { return p.Detail }

func problemf(status int, format string, args ...any) *problem {
	return &problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func problemOf(err error) *problem {
	if known, is := errors.AsType[*problem](err); is {
		return known
	}
	status := http.StatusServiceUnavailable // the broker is stopping, its disk has failed, or a node is out of reach
	switch {
	case errors.Is(err, api.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, api.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, api.ErrConflict):
		status = http.StatusConflict
	}
	return problemf(status, "%v", err)
}

func (c *call) fail(err error) {
	if c.begun {
		// Only a broken connection tells the reader that the answer is not whole.
		panic(http.ErrAbortHandler)
	}
	answer := problemOf(err)
	encoded, _ := json.Marshal(answer) // strings and numbers always encode
	_ = c.send(answer.Status, "application/problem+json", append(encoded, '\n'))
}
