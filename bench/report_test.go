//go:build linux

package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func rates(values ...float64) (rounds [][]figure) {
	for _, value := range values {
		rounds = append(rounds, []figure{{"rate", value, unitRate}, {"busy", 0.5, unitShare}})
	}
	return rounds
}

func TestTableShowsMediansRatiosAndFailures(t *testing.T) {
	plan := &plan{
		scenarios: []scenario{{name: "stream"}},
		brokers:   []broker{{name: "fast"}, {name: "lossy"}, {name: "base"}, {name: "absent"}},
		baseline:  "base",
	}
	got := results{
		{"stream", "fast"}:  {rounds: rates(9e6, 1e6, 2e6)},
		{"stream", "lossy"}: {rounds: rates(5e6, 5e6), failure: errors.New("lost a message")},
		{"stream", "base"}:  {rounds: rates(7e5, 9e5)},
	}.markdown(plan)
	want := `
| Scenario | Measure | fast | lossy | base | absent |
|---|---|---:|---:|---:|---:|
| stream | rate | 2.00M (2.50×) | failed | 800k | not run |
| stream | busy | 50% | failed | 50% | not run |

Failed runs:

    stream, lossy: lost a message
`
	if !strings.HasSuffix(got, want) {
		t.Errorf("got:\n%s\nwant it to end with:\n%s", got, want)
	}
}

func TestPercentilesTakeTheNearestRank(t *testing.T) {
	var samples []time.Duration
	for seconds := range time.Duration(200) {
		samples = append(samples, (200-seconds)*time.Second)
	}
	want := []figure{{"p50", 100, unitSeconds}, {"p99", 198, unitSeconds}}
	if got := percentiles("", samples); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
