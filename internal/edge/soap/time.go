package soap

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// forever is how far off a time must be to mean "never". Peers write the year 9999
// for that, which a time.Duration cannot reach.
const forever = 100 * 365 * 24 * time.Hour

var durationForm = regexp.MustCompile(`^(-)?P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d*)?)S)?)?$`)

// A Deadline is an xsd:duration or xsd:dateTime as it was written; empty for none.
type Deadline string

// At returns the time that the deadline stands for; the zero time for none.
func (d Deadline) At(now time.Time) (time.Time, error) {
	if d == "" {
		return time.Time{}, nil
	}
	if len(d) > maxDeadlineBytes {
		return time.Time{}, fmt.Errorf("a duration or a time is at most %d bytes", maxDeadlineBytes)
	}
	at, ok := d.after(now)
	// WS-BaseNotification takes a time without a zone as UTC.
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if parsed, err := time.Parse(layout, string(d)); err == nil {
			at, ok = parsed, true
		}
	}
	switch {
	case !ok:
		return time.Time{}, fmt.Errorf("%s is neither a duration such as PT10M nor a time such as 2030-01-31T12:00:00Z", quote(string(d)))
	case at.Sub(now) >= forever:
		return time.Time{}, nil
	case at.Before(now):
		return time.Time{}, fmt.Errorf("%s is in the past", quote(string(d)))
	}
	return at, nil
}

func (d Deadline) after(now time.Time) (time.Time, bool) {
	parts := durationForm.FindStringSubmatch(string(d))
	if parts == nil || strings.HasSuffix(string(d), "P") || strings.HasSuffix(string(d), "T") {
		return time.Time{}, false
	}
	sign := 1.0
	if parts[1] != "" {
		sign = -1
	}
	number := func(i int) float64 {
		value, _ := strconv.ParseFloat(parts[i], 64)
		return value
	}
	months := sign * min(12*number(2)+number(3), 12*101)
	seconds := sign * min(((number(4)*24+number(5))*60+number(6))*60+number(7), forever.Seconds())
	at := now.UTC().AddDate(0, int(months), 0)
	if at.Day() != now.UTC().Day() {
		at = at.AddDate(0, 0, -at.Day()) // a month after 31 January ends with February
	}
	return at.Add(time.Duration(seconds * float64(time.Second))), true
}

// After gives a duration as a Deadline.
func After(d time.Duration) Deadline {
	return Deadline("PT" + strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "S")
}
