package workload

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/sequence"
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

func (p *Posters) try(url string, poster int, number uint64) (acknowledged bool) {
	name, text := fmt.Sprint("posted/", poster), strconv.FormatUint(number, 10)
	request, err := http.NewRequestWithContext(p.ctx, http.MethodPost, url+"/publish?qos=2&topic="+name, strings.NewReader(text))
	if err != nil {
		p.fail(err)
		return false
	}
	request.Header = http.Header{"Heir-Sequence": {name}, "Heir-Message-Number": {text}, "Heir-Ack-Requested": {"true"}}
	response, err := p.client.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body) // only for the error
	if response.StatusCode == http.StatusServiceUnavailable || response.StatusCode == http.StatusTooManyRequests {
		return false
	}
	ranges, _ := sequence.ParseRanges(response.Header.Get("Heir-Ack"))
	if response.StatusCode >= http.StatusMultipleChoices || !ranges.Contains(number) {
		p.fail(fmt.Errorf("%s number %d was answered with %d, %q and %s", name, number, response.StatusCode, ranges, body))
	}
	return p.ctx.Err() == nil
}
