package e2e

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const lossyCount = 10_000

// sendSequence posts messages 0 to count-1 as one sequence, several at a time,
// each until it is acknowledged.
func sendSequence(ctx context.Context, base string, count int) {
	const senders = 16
	transport := &http.Transport{MaxIdleConnsPerHost: senders}
	defer transport.CloseIdleConnections()
	post := func(i int) bool {
		request, _ := http.NewRequestWithContext(ctx, "POST", base+toJobs, strings.NewReader(numbered(i, 5)))
		request.Header = http.Header{"Heir-Sequence": {"s"}, "Heir-Message-Number": {strconv.Itoa(i + 1)}}
		answer, err := transport.RoundTrip(request)
		return err == nil && answer.Body.Close() == nil && answer.StatusCode/100 == 2
	}
	var next atomic.Int64
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				for !post(i) && ctx.Err() == nil {
					time.Sleep(quickBackoff)
				}
			}
		})
	}
	sending.Wait()
}

// inBackground runs work until it ends, or the test does.
func inBackground(t *testing.T, work func(context.Context)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(t.Context())
	}()
	t.Cleanup(func() { <-done })
	return done
}

func expectEveryMishap(t *testing.T, proxy *mqtttest.LossyProxy) {
	t.Helper()
	mishaps := proxy.Mishaps()
	if t.Log("mishaps by kind:", mishaps); slices.Contains(mishaps[:], 0) {
		t.Error("some kind of mishap never happened")
	}
}

// The inbound and the outbound sequence each cross a proxy, and the broker is
// killed while both are under way.
func TestWebMessagesArriveOnceInOrderThroughLossAndAKill(t *testing.T) {
	t.Parallel()
	in := newInbox(t)
	outbound := mqtttest.NewLossyProxy(t, 2, func() string { return in.URL })
	server := mqtttest.Serve(t, append(callingFlags(outbound.URL), "--web-max-backoff=1ms")...)
	var target atomic.Value
	target.Store(server.Web)
	inbound := mqtttest.NewLossyProxy(t, 3, func() string { return target.Load().(string) })
	server.Connect(v5, "reader", mqtttest.Persistent).Subscribe(1, "jobs").Disconnect()
	callAPI(t, &server.Endpoints, "PUT", "webhooks/h", hookTo(outbound.URL, "jobs"))

	sent := inBackground(t, func(ctx context.Context) { sendSequence(ctx, inbound.URL, lossyCount) })
	queued := func() int {
		return readAPI[api.Client](newAPIUser(t, &server.Endpoints), "GET clients/reader", "").Queued
	}
	kill := func() {
		target.Store("")
		server.Restart()
		target.Store(server.Web)
	}
	mqtttest.Eventually(t, "a third to be sent", func() bool { return queued() >= lossyCount/3 })
	kill()
	select {
	case <-sent:
		t.Fatal("the kill came after the last message")
	default:
	}
	for i := range lossyCount {
		if i == lossyCount/2 {
			kill()
		}
		in.take(numbered(i, 5))
	}
	mqtttest.Await(t, "the last acknowledgement", sent)

	expectSame(t, "the messages for the MQTT client", queued(), lossyCount)
	reader := server.Connect(v5, "reader", mqtttest.Persistent)
	for i := range lossyCount {
		reader.Take("jobs", numbered(i, 5))
	}
	newAPIUser(t, &server.Endpoints).awaits("GET webhooks/h", `{"queued":0}`)
	in.mu.Lock()
	defer in.mu.Unlock()
	expectSame(t, "the calls, the sequences, and whether there were repeats", []any{len(in.accepted), len(in.last), in.repeats > 0}, []any{lossyCount, 1, true})
	expectEveryMishap(t, inbound)
	expectEveryMishap(t, outbound)
}

func TestWebClientsOutliveTheirNode(t *testing.T) {
	in := newInbox(t)
	cluster := serveBackedUp(t, 3, callingFlags(in.URL)...)
	lost, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	const query = "filter=jobs&client=desk"
	send := func(node *mqtttest.Server, number, status int) {
		t.Helper()
		node.WebClient().Expect(status, "POST", toJobs, strconv.Itoa(number), inSequence("s", number)...)
	}
	secret := readAPI[api.Webhook](newAPIUser(t, &lost.Endpoints), "PUT webhooks/h", in.hook("jobs")).Secret
	stream := lost.WebClient().Subscribe(query)
	send(b, 1, http.StatusOK)
	stream.Take("jobs", "1")
	sequence := in.take("1").Get("Heir-Sequence")
	in.refuse(http.StatusBadGateway)
	send(lost, 2, http.StatusOK)
	send(lost, 4, http.StatusAccepted)
	stream.Raw.Await(`"payload":"2"`)
	awaitLastFailure(newAPIUser(t, &c.Endpoints), "502")

	cluster.Destroy(lost)
	in.refuse(0)
	awaitRetired(t, b, "a")
	send(c, 2, http.StatusOK)
	send(b, 3, http.StatusOK)
	send(c, 5, http.StatusOK)
	stream = c.WebClient().Subscribe(query, after(stream))
	for _, payload := range []string{"2", "3", "4", "5"} {
		stream.Take("jobs", payload)
		call := in.take(payload)
		call.expectSigned(t, secret)
		expectSame(t, "the sequence and the number", []string{call.Get("Heir-Sequence"), call.Get("Heir-Message-Number")}, []string{sequence, payload})
	}

	// A drain moves them again, and meanwhile tells a browser to keep trying.
	callAPI(t, &c.Endpoints, "PUT", "webhooks/h", in.hook("jobs"))
	callAPI(t, &c.Endpoints, "POST", "cluster/nodes/c/drain", "")
	stream.ExpectEnd()
	awaitRetired(t, b, "c")
	expectProblem(t, c.WebClient().Do("POST", toJobs, "lost?"), http.StatusServiceUnavailable, "")
	c.WebClient().Subscribe(query, after(stream), "Accept: text/event-stream").Raw.Await(`"status":503`)
	send(b, 6, http.StatusOK)
	b.WebClient().Subscribe(query, after(stream)).Take("jobs", "6")
	expectSame(t, "the sequence", in.take("6").Get("Heir-Sequence"), sequence)
}
