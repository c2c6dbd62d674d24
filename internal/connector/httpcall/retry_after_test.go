package httpcall

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfter(t *testing.T) {
	now := time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		status     int
		text, date string
		want       time.Duration
	}{
		{429, "120", "", 2 * time.Minute},
		{503, "Mon, 01 Mar 2027 12:05:00 GMT", "", 5 * time.Minute},
		{503, "Monday, 01-Mar-27 11:00:30 GMT", "Mon, 01 Mar 2027 11:00:00 GMT", 30 * time.Second},
		{429, "99999999999999999999999", "", time.Hour},
		{429, "Fri, 31 Dec 9999 23:59:59 GMT", "", time.Hour},
		{429, "Mon, 01 Mar 2027 11:00:00 GMT", "", 0},
		{429, "-5", "", 0},
		{429, "soon", "", 0},
		{429, "", "", 0},
		{200, "120", "", 0},
	} {
		reply := Reply{Status: c.status, Header: http.Header{"Retry-After": {c.text}, "Date": {c.date}}}
		if got := max(reply.retryAfter(now), 0); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
