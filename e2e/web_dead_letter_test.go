package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

var fiveCalls = []string{"", "2", "3", "4", "5"}

func startSieved(t *testing.T, s *sieve, tweaks ...mqtttest.Tweak) *mqtttest.Endpoints {
	t.Helper()
	broker, _ := startWeb(t, append([]mqtttest.Tweak{mqtttest.InMemory, calling(s.URL)}, tweaks...)...)
	s.subscribe(&broker.Endpoints, "h")
	return &broker.Endpoints
}

func TestEndpointParksWhatItAloneRefuses(t *testing.T) {
	forKinds(t, endpointKinds, func(t *testing.T, s *sieve) {
		broker := startSieved(t, s)
		s.publish(broker, "bad-1", "good-1", "good-2", "bad-2", "good-3", "good-4")
		s.take("good-1", "good-2", "good-3", "good-4")
		letter := s.expectParked(broker, "bad-1", "bad-2")[1]
		expectSame(t, "the calls", [][]string{s.calls("bad-1"), s.calls("bad-2"), s.calls("good-3"), s.calls("good-4")}, [][]string{fiveCalls, fiveCalls, {""}, {""}})
		expectSame(t, "the history of "+letter.Cause, []any{letter.Failures, letter.FailedBy, strings.Contains(letter.Cause, "422") || strings.Contains(letter.Cause, "SOAP fault")},
			[]any{5, []string{s.id}, true})

		// Several in a row, and one with none behind it.
		s.publish(broker, "bad-3", "bad-4", "bad-5", "good-5", "good-6", "bad-6")
		s.take("good-5", "good-6")
		s.expectParked(broker, "bad-1", "bad-2", "bad-3", "bad-4", "bad-5", "bad-6")
		expectSame(t, "the calls with the last", s.calls("bad-6"), fiveCalls)

		s.change(func() { s.cured = true })
		callAPI(t, broker, "POST", s.route()+"/dead-letters/retry", "")
		s.take("bad-1", "bad-2", "bad-3", "bad-4", "bad-5", "bad-6")
		s.expectParked(broker)
	})
}

func TestEndpointThatRefusesEverythingParksNothing(t *testing.T) {
	forKinds(t, endpointKinds, func(t *testing.T, s *sieve) {
		broker := startSieved(t, s, failingAfter(50*time.Millisecond))
		s.publish(broker, "good-0")
		s.take("good-0")
		s.expectParked(broker)

		// It recovers while the broker waits, and so before a call with the oldest.
		refusals := 0
		s.follow(func(payload string) int {
			if payload == "good-1" {
				refusals++
			}
			if payload == "" || refusals > 20 {
				return 0
			}
			return http.StatusBadRequest
		})
		s.publish(broker, "good-1", "good-2", "good-3")
		s.take("good-1", "good-2", "good-3")
		s.expectParked(broker)
		expectSame(t, "whether the last had a trial", len(s.calls("good-3")) > 1, true)

		// Now it refuses the calls about sequences too.
		calls := 0
		s.follow(func(payload string) int {
			if calls++; calls < 30 || calls < 1000 && payload != "" && payload != "good-4" {
				return http.StatusBadRequest
			}
			if payload != "" {
				calls = 1000
			}
			return 0
		})
		s.publish(broker, "good-4", "good-5", "good-6")
		s.take("good-4", "good-5", "good-6")
		s.expectParked(broker)
	})
}

func TestEndpointsOwnTroubleIsNoFailedDelivery(t *testing.T) {
	forKinds(t, []endpointKind{asWebhook, asPlainSOAP, asReliable}, func(t *testing.T, s *sieve) {
		broker := startSieved(t, s, func(cfg *heirmq.Config) { cfg.Limits.MaxDeliveries = 1 })
		statuses := []int{307, 401, 403, 404, 405, 408, 409, 414, 429, 431, 500, 502, 503}
		s.follow(func(payload string) (status int) {
			if payload == "good-2" && len(statuses) > 0 {
				status, statuses = statuses[0], statuses[1:]
			}
			return status
		})
		s.publish(broker, "good-1", "good-2", "good-3")
		s.take("good-1", "good-2", "good-3")
		s.expectParked(broker)
	})
}

func TestEndpointHasNoDeadLettersWithoutALimit(t *testing.T) {
	s := newSieve(t, asWebhook)
	broker := startSieved(t, s, failingAfter(20*time.Millisecond), func(cfg *heirmq.Config) { cfg.Limits.MaxDeliveries = 0 })
	s.publish(broker, "good-1", "bad-1", "good-2")
	s.awaitCalls("bad-1", 10)
	newAPIUser(t, broker).awaits("GET webhooks/h", `{"state":"failed","queued":2}`)
	_, metrics := broker.Request(http.MethodGet, "/metrics", "")
	expectSame(t, "whether a metric says so", strings.Contains(metrics, "\nheirmq_endpoints_failing 1\n"), true)
	s.change(func() { s.cured = true })
	s.take("good-1", "bad-1", "good-2")
}

func TestTrialWhoseAnswerIsLostArrivesOnce(t *testing.T) {
	forKinds(t, []endpointKind{asWebhook, asReliable}, func(t *testing.T, s *sieve) {
		broker := startSieved(t, s)
		lost := false
		s.follow(func(payload string) int {
			if payload != "good-1" || lost {
				return 0
			}
			lost, s.cured = true, true
			return lostAnswer
		})
		s.publish(broker, "bad-1", "good-1", "good-2")
		s.take("good-1", "bad-1", "good-2")
		s.expectParked(broker)
	})
}

func TestSlowRefusalsDoNotFailAnEndpoint(t *testing.T) {
	s, spare := newSieve(t, asWebhook), newSieve(t, asWebhook)
	const failAfter = 100 * time.Millisecond
	broker, _ := startWeb(t, mqtttest.InMemory, calling(s.URL, spare.URL), failingAfter(failAfter))
	spare.subscribe(&broker.Endpoints, "spare", "$heir/standby")
	s.subscribe(&broker.Endpoints, "h", "$heir/successor/"+url.PathEscape(spare.id))
	s.follow(func(string) int {
		time.Sleep(failAfter / 2)
		return 0
	})
	s.publish(&broker.Endpoints, "bad-1", "good-1")
	s.take("good-1")
	s.expectParked(&broker.Endpoints, "bad-1")
	expectSame(t, "the calls to each", [][]string{s.calls("bad-1"), spare.calls("bad-1")}, [][]string{fiveCalls, nil})
	newAPIUser(t, &broker.Endpoints).sees("GET webhooks/h", "", `{"state":"ok","last_failure":{"cause":"the answer was 422 Unprocessable Entity"}}`)
}

// stallAfter lets so many calls with a payload through, and then is down. The function
// that it returns waits for that, by when those failures are stored.
func (s *sieve) stallAfter(count int, payload string) (await func()) {
	s.follow(func(string) int {
		if len(s.deliveries[payload]) > count {
			return longPause
		}
		return 0
	})
	return func() { s.awaitCalls(payload, count+1) }
}

// comeBack ends the rule, and forgets the calls so far.
func (s *sieve) comeBack() {
	s.change(func() { s.rule, s.deliveries = nil, map[string][]string{} })
}

func TestEndpointsSuccessorGoesOnCounting(t *testing.T) {
	s, spare := newSieve(t, asWebhook), newSieve(t, asReliable)
	broker, _ := startWeb(t, mqtttest.InMemory, calling(s.URL, spare.URL))
	spare.subscribe(&broker.Endpoints, "", "$heir/standby")
	s.subscribe(&broker.Endpoints, "h", "$heir/successor/"+url.PathEscape(spare.id))
	await := s.stallAfter(2, "bad-1")
	s.publish(&broker.Endpoints, "bad-1", "good-1", "good-2")
	await()
	broker.Reload(calling(spare.URL), failingAfter(200*time.Millisecond))
	spare.take("good-1", "good-2")
	letter := s.expectParked(&broker.Endpoints, "bad-1")[0]
	expectSame(t, "who failed, and the spare's calls", [][]string{letter.FailedBy, spare.calls("bad-1")}, [][]string{{s.id, spare.id}, {"3", "4", "5"}})
}

func TestEndpointsCountsSurviveAKill(t *testing.T) {
	forKinds(t, []endpointKind{asWebhook, asPlainSOAP, asReliable}, func(t *testing.T, s *sieve) {
		t.Parallel()
		server := mqtttest.Serve(t, callingFlags(s.URL)...)
		s.subscribe(&server.Endpoints, "h")
		kill := func() {
			server.Kill()
			s.comeBack()
			server.Restart()
		}
		// That the last message was accepted is remembered too.
		await := s.stallAfter(3, "bad-1")
		s.publish(&server.Endpoints, "good-1", "bad-1")
		await()
		kill()
		s.expectParked(&server.Endpoints, "bad-1")
		expectSame(t, "the calls after the kill", s.calls("bad-1"), []string{"4", "5"})

		// This kill comes once a trial has been accepted, and before the last try of the oldest.
		s.stallAfter(5, "bad-2")
		s.publish(&server.Endpoints, "bad-2", "bad-3", "good-2", "good-3")
		s.awaitCalls("bad-2", 6)
		server.WebClient().Expect(http.StatusOK, http.MethodPost, toJobs, "good-4") // which waits for a commit
		kill()
		s.take("good-1", "good-2", "good-3", "good-4")
		s.expectParked(&server.Endpoints, "bad-1", "bad-2", "bad-3")
		expectSame(t, "the calls with the trial after the kill", len(s.calls("good-2")), 0)
	})
}

func TestEndpointsCountsSurviveATakeover(t *testing.T) {
	hook, soap := newSieve(t, asWebhook), newSieve(t, asReliable)
	cluster := serveBackedUp(t, 3, append(callingFlags(hook.URL), "--web-allow-urls", soap.URL)...)
	lost, b := cluster.Nodes[0], cluster.Nodes[1]
	sieves := []*sieve{hook, soap}
	for _, s := range sieves {
		s.subscribe(&lost.Endpoints, "h")
		s.stallAfter(3, "bad-2")
	}
	soap.change(func() { hook.publish(&b.Endpoints, "bad-1", "good-1", "bad-2", "good-2", "good-3") })
	for _, s := range sieves {
		s.awaitCalls("bad-2", 4)
	}
	cluster.Destroy(lost)
	for _, s := range sieves {
		s.comeBack()
	}
	awaitRetired(t, b, "a")
	for _, s := range sieves {
		s.take("good-1", "good-2", "good-3")
		s.expectParked(&b.Endpoints, "bad-1", "bad-2")
		expectSame(t, "the calls after the takeover", s.calls("bad-2"), []string{"4", "5"})
	}
}

func TestAnotherBrokerGetsAllButWhatItRefuses(t *testing.T) {
	for _, path := range []string{"/publish", "/soap"} {
		t.Run(path[1:], func(t *testing.T) {
			far, _ := startWeb(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = 4096 })
			reader := far.Connect(v5, "reader").Subscribe(1, "#")
			near := mqtttest.Start(t, mqtttest.WithWeb, mqtttest.InMemory, calling(far.Web))
			if path == "/soap" {
				soap12.client(t, near.WebClient()).call("", soapSubscribe(far.Web+path, mqttDialect, "jobs", ""))
			} else {
				callAPI(t, &near.Endpoints, "PUT", "webhooks/far", hookTo(far.Web+path, "jobs"))
			}
			publisher := near.Connect(v5, "publisher")
			for i, size := range []int{5000, 4 << 20, 5000} {
				publisher.Publish("jobs", numbered(2*i, 1), 1)
				publisher.Publish("jobs", numbered(0, 1)+strings.Repeat("x", size), 1)
				publisher.Publish("jobs", numbered(2*i+1, 1), 1)
			}
			publisher.Publish("jobs", "6", 1)
			for i := range 7 {
				reader.Take("jobs", numbered(i, 1))
			}
			mqtttest.Eventually(t, "three dead letters, and at most one sequence left open", func() bool {
				return len(readAPI[api.Page[api.DeadLetter]](newAPIUser(t, &near.Endpoints), "GET dead-letters", "").Items) == 3 &&
					len(readAPI[api.Page[api.Client]](newAPIUser(t, &far.Endpoints), "GET clients?search=$web/sequence/", "").Items) <= 1
			})
			reader.ExpectNothing()
		})
	}
}
