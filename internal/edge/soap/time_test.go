package soap

import (
	"strings"
	"testing"
	"time"
)

func TestDeadlines(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	const never = "0001-01-01T00:00:00Z"
	for deadline, want := range map[Deadline]string{
		"":                          never,
		"PT00H01M00S":               "2030-01-31T12:01:00Z",
		"P1DT1.5S":                  "2030-02-01T12:00:01.5Z",
		"P1M":                       "2030-02-28T12:00:00Z",
		"P2Y":                       "2032-01-31T12:00:00Z",
		After(90 * time.Minute):     "2030-01-31T13:30:00Z",
		"2030-06-01T02:00:00+02:00": "2030-06-01T00:00:00Z",
		"2030-06-01T00:00:00.25":    "2030-06-01T00:00:00.25Z",
		"9999-12-31T23:59:59Z":      never,
		"P99999999999999999999999D": never,
		"P99999999999999999999999Y": never,
		"-PT1S":                     "in the past",
		"2029-01-01T00:00:00Z":      "in the past",
		"P":                         "neither a duration",
		"P1DT":                      "neither a duration",
		"60":                        "neither a duration",
	} {
		at, err := deadline.At(now)
		got := at.UTC().Format(time.RFC3339Nano)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", deadline, got, want)
		}
	}
}
