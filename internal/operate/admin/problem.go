package admin

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

func problemOf(err error) *api.Problem {
	if known, is := errors.AsType[*api.Problem](err); is {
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
	return api.Problemf(status, "%v", err)
}

// statusOf returns zero for no error.
func statusOf(err error) int {
	if err == nil {
		return 0
	}
	return problemOf(err).Status
}

func (c *call) fail(err error) {
	if c.begun {
		// Only a broken connection tells the reader that the answer is not whole.
		panic(http.ErrAbortHandler)
	}
	answer := problemOf(err)
	if answer.Status == http.StatusUnauthorized {
		c.out.Header().Set("WWW-Authenticate", `Bearer realm="heirmq"`)
	}
	encoded, _ := json.Marshal(answer) // strings and numbers always encode
	_ = c.send(answer.Status, "application/problem+json", append(encoded, '\n'))
}
