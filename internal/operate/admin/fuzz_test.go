package admin

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// FuzzRequest reads text as a query, and as a batch of tags, which must mean what
// encoding/json reads in it.
func FuzzRequest(f *testing.F) {
	f.Add("after=a%2Fb&limit=007&filter=a/%2B")
	f.Add(` {"w1":{"region":["north","1..3"],"line":7},"w\u0032":null,"w1":{}} `)
	f.Fuzz(func(t *testing.T, text string) {
		c := &call{out: httptest.NewRecorder(), recheck: func() error { return nil }, Request: &http.Request{
			URL: &url.URL{Path: "/api/v1/tags", RawQuery: text}, Body: io.NopCloser(strings.NewReader(text)),
		}}
		if known := []string{"after", "limit", "filter"}; c.readQuery(known) == nil {
			first := c.paging
			c.URL.RawQuery = c.query.Encode()
			if err := c.readQuery(known); err != nil || c.paging != first || first.Limit < 1 || first.Limit > maxPageItems {
				t.Fatalf("%q is %+v, which came back as %+v, %v", text, first, c.paging, err)
			}
		}

		got, replaced := map[string]tag.Set{}, false
		err := c.decode(maxBodyBytes, func(decoder *json.Decoder) error {
			rows, err := decodeRows(decoder)
			for _, row := range rows {
				got[row.Client], replaced = row.Tags, replaced || strings.ContainsRune(row.Client, utf8.RuneError)
			}
			return err
		})
		// The libraries replace half a surrogate pair in different ways, and only one takes a byte order mark.
		if err != nil || replaced || text[0] >= utf8.RuneSelf {
			return
		}
		var want map[string]tag.Set
		if err := json.Unmarshal([]byte(text), &want); err != nil || !maps.Equal(got, want) {
			t.Fatalf("%s gives %v; want %v, %v", text, got, want, err)
		}
	})
}
