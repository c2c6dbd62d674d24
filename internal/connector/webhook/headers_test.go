package webhook

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

func TestWhichStatusesBlameAMessage(t *testing.T) {
	for topic, want := range map[string][]int{"jobs": {400, 413, 415, 422}, strings.Repeat("é", 200): {400, 413, 415, 422, 431}} {
		header := http.Header{}
		describe(header, 1, &inprocess.Delivery{Topic: topic})
		var got []int
		for status := 100; status < 600; status++ {
			if blames(&httpcall.Reply{Status: status}, header) {
				got = append(got, status)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with a topic of %d bytes, %v blame it; want %v", len(topic), got, want)
		}
	}
}
