package workload

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
)

const (
	// requestsAtOnce are under way in each sequence, so they overtake each other.
	requestsAtOnce = 4
	repostPause    = 5 * time.Millisecond
)

// Posters publish over HTTP at QoS 2, as through a round-robin balancer. Poster
// i has the sequence and the topic "posted/i", and its payloads are its numbers.
// A request is repeated until it is acknowledged, and never after that.
type Posters struct {
	urls         atomic.Pointer[[]string]
	turns        atomic.Uint64
	last         []atomic.Uint64
	acknowledged atomic.Int64
	finishing    atomic.Bool
	client       http.Client
	running      sync.WaitGroup
	fail         context.CancelCauseFunc
	ctx          context.Context
}

// Post starts so many posters, which go on until Finish or the context's end.
func Post(ctx context.Context, count int, urls ...string) *Posters {
	p := &Posters{last: make([]atomic.Uint64, count)}
	p.client.Transport = &http.Transport{MaxIdleConnsPerHost: count * requestsAtOnce}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	p.Aim(urls...)
	for poster := range count {
		for range requestsAtOnce {
			p.running.Go(func() {
				for !p.finishing.Load() && p.ctx.Err() == nil {
					p.deliver(poster, p.last[poster].Add(1))
				}
			})
		}
	}
	return p
}

// Aim replaces the base URLs. A server must be taken out before it ends, since
// another may get its port.
func (p *Posters) Aim(urls ...string) {
	p.urls.Store(&urls)
	p.client.CloseIdleConnections()
}

// Acknowledged counts the messages that have been.
func (p *Posters) Acknowledged() int { return int(p.acknowledged.Load()) }

// Err is the first answer that no poster should get, or the context's end.
func (p *Posters) Err() error { return context.Cause(p.ctx) }

// Finish waits until all that is begun is acknowledged, and returns each poster's last number.
func (p *Posters) Finish() (last []int, _ error) {
	p.finishing.Store(true)
	p.running.Wait()
	p.client.CloseIdleConnections()
	for i := range p.last {
		last = append(last, int(p.last[i].Load()))
	}
	return last, p.Err()
}

func (p *Posters) deliver(poster int, number uint64) {
	for ; p.ctx.Err() == nil; time.Sleep(repostPause) {
		if urls := *p.urls.Load(); len(urls) > 0 && p.try(urls[p.turns.Add(1)%uint64(len(urls))], poster, number) {
			p.acknowledged.Add(1)
			return
		}
	}
}

func (p *Posters) try(url string, poster int, number uint64) bool {
	acknowledged, err := postNumbered(p.ctx, &p.client, url, fmt.Sprint("posted/", poster), number, strconv.AppendUint(nil, number, 10))
	if err != nil {
		p.fail(err)
	}
	return acknowledged
}

// postNumbered publishes at QoS 2, in the sequence that is named as the topic.
// The error is for an answer that no poster should get.
func postNumbered(ctx context.Context, client *http.Client, url, topic string, number uint64, payload []byte) (acknowledged bool, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/publish?qos=2&topic="+topic, bytes.NewReader(payload))
	if err != nil {
		return false, err
	}
	request.Header = http.Header{"Heir-Sequence": {topic}, "Heir-Message-Number": {strconv.FormatUint(number, 10)}, "Heir-Ack-Requested": {"true"}}
	response, err := client.Do(request)
	if err != nil {
		return false, nil
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body) // only for the error
	if response.StatusCode == http.StatusServiceUnavailable || response.StatusCode == http.StatusTooManyRequests {
		return false, nil
	}
	ranges, _ := sequence.ParseRanges(response.Header.Get("Heir-Ack"))
	if response.StatusCode >= http.StatusMultipleChoices || !ranges.Contains(number) {
		return false, fmt.Errorf("%s number %d was answered with %d, %q and %s", topic, number, response.StatusCode, ranges, body)
	}
	return true, nil
}
