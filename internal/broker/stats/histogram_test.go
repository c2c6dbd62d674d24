package stats

import (
	"testing"
	"time"
)

func TestATimeGoesInTheFirstBucketThatHoldsIt(t *testing.T) {
	want := func(d time.Duration, bucket int) {
		var h Histogram
		if h.Observe(d); h.Counts[bucket] != 1 {
			t.Errorf("%s gives %v; want it in bucket %d", d, h.Counts, bucket)
		}
	}
	want(-time.Second, 0)
	want(1000*time.Hour, Buckets-1)
	for bucket := range Buckets - 1 {
		want(Bound(bucket), bucket)
		want(Bound(bucket)+time.Microsecond, bucket+1)
	}
}
