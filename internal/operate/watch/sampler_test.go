package watch

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
)

func TestASampleIsBoundedAndCountsEveryMessage(t *testing.T) {
	var seen sampler
	long := bytes.Repeat([]byte("x"), api.MaxPayloadBytes+1)
	for _, payload := range [][]byte{[]byte("first"), long} {
		for i := range api.MaxSampleTopics + 3 {
			seen.add(strconv.Itoa(i), payload)
		}
	}
	sample := seen.take()
	if len(sample.Items) != api.MaxSampleTopics || sample.Omitted != 6 {
		t.Fatalf("%d topics, and %d messages omitted", len(sample.Items), sample.Omitted)
	}
	if rest := seen.take().Items; len(rest) != 0 {
		t.Errorf("%d topics with no new message", len(rest))
	}
	seen.add("0", []byte("later"))
	for _, latest := range sample.Items {
		if latest.Count != 2 || latest.Size != len(long) || !bytes.Equal(latest.Payload, long[1:]) {
			t.Fatalf("topic %s: count %d, size %d, payload %.10q", latest.Topic, latest.Count, latest.Size, latest.Payload)
		}
	}
}
