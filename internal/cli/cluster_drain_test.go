package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestDrainTellsHowItEnded(t *testing.T) {
	t.Parallel()
	const draining = `{"name":"b","state":"draining"}`
	for name, test := range map[string]struct {
		// steps are what node a says of b, one after the other.
		steps         []string
		success, fail string
	}{
		"drained": {steps: []string{draining, `{"name":"b","state":"down","retired":true}`}, success: "Drained node b"},
		"taken over": {success: "node c took over", steps: []string{
			`{"name":"b","state":"down","backups":["c"]}`,
			`{"name":"b","state":"down","heir":"c","taking_over":true}`,
			`{"name":"b","state":"down","heir":"c","retired":true}`,
		}},
		"down with no backup": {steps: []string{draining, `{"name":"b","state":"down"}`}, fail: "went down before it was drained"},
		"restarted":           {steps: []string{draining, `{"name":"b","state":"joining"}`}, fail: "has started again"},
		"removed":             {steps: []string{draining, ""}, fail: "has been removed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var asked atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
				if request.Method == http.MethodPost {
					out.WriteHeader(http.StatusNoContent)
					return
				}
				_, _ = fmt.Fprintf(out, `{"node":"a","nodes":[%s]}`, test.steps[min(int(asked.Add(1)), len(test.steps))-1])
			}))
			defer server.Close()
			if o := operatorOf(t, server.URL); test.fail != "" {
				o.fails(test.fail, "cluster", "drain", "b")
			} else {
				o.run("cluster", "drain", "b").shows(test.success)
			}
			if got := int(asked.Load()); got != len(test.steps) {
				t.Errorf("it asked %d times, want %d", got, len(test.steps))
			}
		})
	}
}
