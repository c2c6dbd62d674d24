package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRebalanceTellsWhyItHasNotBalanced(t *testing.T) {
	t.Parallel()
	for want, last := range map[string]string{
		"does not choose by hash":  `{"state":"stalled","closed":7}`,
		"--wills adds 9 clients":   `{"state":"exhausted","share":5,"nodes":[{"name":"a","connections":10,"wills":9}]}`,
		"7 connections: b is down": `{"state":"failed","closed":7,"problem":"b is down"}`,
		"was lost":                 `{"state":"running"}`,
		"other than a rebalance":   `{}`,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(out, last) }))
		if status, _, stderr := operatorOf(t, server.URL).try("cluster", "rebalance"); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("after %s: status %d and %q, want a failure with %q", last, status, stderr, want)
		}
		server.Close()
	}
}
