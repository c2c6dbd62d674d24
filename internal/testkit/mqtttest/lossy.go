package mqtttest

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// A Mishap is what a [LossyProxy] may do to one exchange.
type Mishap int

// The mishaps. A sender learns of a loss at once, by a broken connection.
const (
	LostRequest Mishap = iota
	LostReply
	// RepeatedRequest arrives now, and again after a few later ones.
	RepeatedRequest
	// LateRequest seems lost, but arrives after a few later ones.
	LateRequest
	// SlowRequest and SlowReply let other senders' exchanges overtake them.
	SlowRequest
	SlowReply
	mishapKinds
)

const (
	defaultOdds = 50
	// mostOvertakers is how many later requests may pass one that is kept back.
	mostOvertakers = 20
	slowness       = 2 * time.Millisecond
)

// A LossyProxy is an HTTP proxy on loopback that drops, repeats and reorders
// requests and replies. It is not for event streams.
type LossyProxy struct {
	// URL stands for the target's.
	URL string

	target    func() string
	transport *http.Transport
	late      sync.WaitGroup

	mu       sync.Mutex
	random   *rand.Rand
	odds     int
	requests int
	// kept holds requests by the count of requests at which they are due.
	kept    map[int][]*bufferedRequest
	mishaps [mishapKinds]int
}

// A bufferedRequest is a request that can be sent more than once.
type bufferedRequest struct {
	method, path string
	header       http.Header
	body         []byte
}

// NewLossyProxy forwards to the base URL that target returns for each request,
// from any goroutine. An empty one stands for a server that is down.
func NewLossyProxy(t testing.TB, seed uint64, target func() string) *LossyProxy {
	p := &LossyProxy{
		target: target, transport: &http.Transport{MaxIdleConnsPerHost: 100},
		random: rand.New(rand.NewPCG(seed, 0)), odds: defaultOdds, kept: map[int][]*bufferedRequest{},
	}
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	p.URL = server.URL
	t.Cleanup(func() {
		server.Close()
		p.late.Wait()
		p.transport.CloseIdleConnections()
	})
	return p
}

// SetOdds makes each kind of mishap strike one exchange in so many, instead of one in 50.
func (p *LossyProxy) SetOdds(odds int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.odds = odds
}

// Mishaps counts those so far, by kind.
func (p *LossyProxy) Mishaps() [mishapKinds]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mishaps
}

func (p *LossyProxy) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	request := &bufferedRequest{method: r.Method, path: r.RequestURI, header: r.Header.Clone(), body: body}
	mishap := p.draw(request)
	switch mishap {
	case LostRequest, LateRequest:
		panic(http.ErrAbortHandler)
	case SlowRequest:
		time.Sleep(slowness)
	}
	status, header, answer, err := p.forward(request)
	if err != nil || mishap == LostReply {
		panic(http.ErrAbortHandler)
	}
	if mishap == SlowReply {
		time.Sleep(slowness)
	}
	maps.Copy(w.Header(), header)
	w.WriteHeader(status)
	_, _ = w.Write(answer)
}

// draw settles a request's fate, and sends the earlier ones that are due.
func (p *LossyProxy) draw(request *bufferedRequest) Mishap {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests++
	for _, due := range p.kept[p.requests] {
		p.late.Go(func() { _, _, _, _ = p.forward(due) })
	}
	delete(p.kept, p.requests)

	mishap := Mishap(p.random.IntN(p.odds))
	if mishap < mishapKinds {
		p.mishaps[mishap]++
	}
	if mishap == RepeatedRequest || mishap == LateRequest {
		due := p.requests + 1 + p.random.IntN(mostOvertakers)
		p.kept[due] = append(p.kept[due], request)
	}
	return mishap
}

func (p *LossyProxy) forward(sent *bufferedRequest) (status int, header http.Header, body []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, sent.method, p.target()+sent.path, bytes.NewReader(sent.body))
	if err != nil {
		return 0, nil, nil, err
	}
	request.Header = sent.header
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return 0, nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, response.Header, body, err
}
