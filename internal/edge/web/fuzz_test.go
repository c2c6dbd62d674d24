package web

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
)

// FuzzRequest holds a query to mean what net/url reads in it, but for + and ;,
// and a header's number to be the one that was written.
func FuzzRequest(f *testing.F) {
	f.Add("topic=a+b%2Fc;d&qos=2&retain=TRUE&expiry=010", "7")
	f.Add("filter=a/+&&filter=%23&client=c&last_event_id=12&access_token=t", "")
	f.Add("qos=0", "9223372036854775807")
	f.Fuzz(func(t *testing.T, query, number string) {
		r := &http.Request{URL: &url.URL{RawQuery: query}, Header: http.Header{api.HeaderSequence: {"s"}, api.HeaderNumber: {number}}}
		want, wantErr := url.ParseQuery(strings.NewReplacer("+", "%2B", ";", "%3B").Replace(query))
		same := func(got uint64, text string) bool { return fmt.Sprint(got) == cmp.Or(strings.TrimLeft(text, "0"), "0") }

		if m, err := readMessage(r); err == nil {
			retain := strings.EqualFold(want.Get("retain"), "true") || want.Get("retain") == "1"
			if wantErr != nil || !slices.Equal(want["topic"], []string{m.Topic}) || !same(uint64(m.QoS), cmp.Or(want.Get("qos"), "1")) ||
				m.Retain != retain || !same(uint64(m.ExpirySeconds), want.Get("expiry")) {
				t.Fatalf("%q gives %+v; want %v, %v", query, m, want, wantErr)
			}
		}
		if sub, err := readSubscription(r); err == nil {
			if wantErr != nil || !slices.Equal(sub.filters, want["filter"]) || sub.client != want.Get("client") ||
				sub.token != want.Get("access_token") || !same(sub.confirmed, strings.Join(want["last_event_id"], "")) {
				t.Fatalf("%q gives %+v; want %v, %v", query, sub, want, wantErr)
			}
		}
		if n, _, err := readNumbering(r.Header); err == nil && (int64(n.Number) < 1 || !same(n.Number, number)) {
			t.Fatalf("%q gives the number %d", number, n.Number)
		}
	})
}
