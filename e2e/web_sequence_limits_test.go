package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// postNumber posts a number as its own payload to the topic "numbers", and expects an acknowledgement.
func postNumber(t *testing.T, web *mqtttest.WebClient, id string, number, status int, ack string, headers ...string) {
	t.Helper()
	answer := web.Expect(status, http.MethodPost, "/publish?topic=numbers&qos=2", strconv.Itoa(number), inSequence(id, number, headers...)...)
	expectSame(t, "the acknowledgement", answer.Header.Get("Heir-Ack"), ack)
}

func tryNumber(web *mqtttest.WebClient, id string, number int, payload string, headers ...string) mqtttest.WebAnswer {
	return web.Do(http.MethodPost, "/publish?topic=numbers&qos=2", payload, inSequence(id, number, headers...)...)
}

func takeNumbers(c *mqtttest.Client, numbers ...int) {
	for _, number := range numbers {
		c.Take("numbers", strconv.Itoa(number))
	}
}

func expectTotals(t *testing.T, broker *mqtttest.Endpoints, want map[string]int) {
	t.Helper()
	for name, value := range want {
		expectSame(t, name, metricOf(t, broker, "heirmq_"+name), value)
	}
}

func TestWebSequenceLimitsRefuseAndLeaveTheNumberUnused(t *testing.T) {
	broker, web := startWeb(t, withPasswordFile(t, "ada", "bob"), func(cfg *heirmq.Config) {
		limits := &cfg.Limits
		limits.MaxSequences, limits.MaxSequencesPerUser = 3, 2
		limits.MaxHeldMessages, limits.MaxHeldSize, limits.MaxHeldTotalSize = 2, 1000, 1200
	})
	reader := broker.Connect(v5, "reader", ownLogin("ada")).Subscribe(2, "numbers")
	ada, bob := ownBasic("ada"), ownBasic("bob")
	postNumber(t, web, "a", 2, http.StatusAccepted, "2-2", ada)
	expectProblem(t, tryNumber(web, "a", 3, strings.Repeat("x", 800), ada), http.StatusTooManyRequests, "and 1000 bytes; send number 1 first")
	postNumber(t, web, "a", 3, http.StatusAccepted, "2-3", ada)
	expectProblem(t, tryNumber(web, "a", 4, "", ada), http.StatusTooManyRequests, "may hold 2 messages")
	expectProblem(t, tryNumber(web, "b", 2, strings.Repeat("x", 800), ada), http.StatusTooManyRequests, "together may hold 1200 bytes")
	expectProblem(t, tryNumber(web, "c", 1, "", ada), http.StatusTooManyRequests, "the user is at its limit of 2")
	postNumber(t, web, "a", 1, http.StatusOK, "1-1", bob)
	expectProblem(t, tryNumber(web, "b", 1, "", bob), http.StatusTooManyRequests, "the limit of 3 is reached")
	expectTotals(t, &broker.Endpoints, map[string]int{
		"sequences": 3, "sequence_held_messages": 2,
		`messages_refused_total{reason="held_full"}`: 3, `messages_refused_total{reason="sequences_full"}`: 2,
	})

	postNumber(t, web, "a", 1, http.StatusOK, "1-3", ada)
	postNumber(t, web, "a", 4, http.StatusOK, "1-4", ada)
	web.Expect(http.StatusOK, http.MethodDelete, "/publish", "", "Heir-Sequence: b", ada)
	postNumber(t, web, "c", 1, http.StatusOK, "1-1", ada)
	takeNumbers(reader, 1, 1, 2, 3, 4, 1)
	expectTotals(t, &broker.Endpoints, map[string]int{"sequences": 3, "sequence_held_messages": 0, "sequence_held_bytes": 0})
}

func TestWebSequencePublishesWhatItHoldsHoweverItEnds(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *mqtttest.Broker){
		"sender": func(_ *testing.T, broker *mqtttest.Broker) {
			broker.WebClient().Expect(http.StatusOK, http.MethodDelete, "/publish", "", "Heir-Sequence: a/b")
		},
		"operator": func(t *testing.T, broker *mqtttest.Broker) {
			status, _ := broker.Request(http.MethodDelete, "/api/v1/"+webClientRoute("sequence//a%2Fb"), "")
			expectSame(t, "the status", status, http.StatusNoContent)
		},
		"expiry": func(_ *testing.T, broker *mqtttest.Broker) {
			broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.SequenceExpiry = time.Millisecond })
		},
		"expiry while down": func(_ *testing.T, broker *mqtttest.Broker) {
			broker.Restart(func(cfg *heirmq.Config) { cfg.Limits.SequenceExpiry = time.Millisecond })
		},
	} {
		t.Run(name, func(t *testing.T) {
			broker, web := startWeb(t)
			broker.Connect(v5, "reader", mqtttest.Persistent).Subscribe(2, "numbers").Disconnect()
			postNumber(t, web, "a/b", 6, http.StatusAccepted, "6-6")
			postNumber(t, web, "a/b", 1, http.StatusOK, "1-1,6-6")
			postNumber(t, web, "a/b", 3, http.StatusAccepted, "1-1,3-3,6-6")
			end(t, broker)
			broker.Log.Await("a sequence has ended with a gap", "missing=3", "held=2")
			expectTotals(t, &broker.Endpoints, map[string]int{"sequences": 0, "sequence_held_bytes": 0, "sequence_gaps_total": 3})
			broker.Restart()
			reader := broker.Connect(v5, "reader", mqtttest.Persistent)
			takeNumbers(reader, 1, 3, 6)
			reader.ExpectNothing()
		})
	}
}

func TestWebSequenceIsUnderThePublishersLimits(t *testing.T) {
	broker, web := startWeb(t, func(cfg *heirmq.Config) {
		cfg.Limits.Overflow, cfg.Limits.MaxQueueSize, cfg.Limits.MaxRetained = "reject", 1, 1
	})
	broker.Connect(v5, "reader", mqtttest.Persistent).Subscribe(2, "numbers").Disconnect()
	postNumber(t, web, "a", 3, http.StatusAccepted, "3-3")
	postNumber(t, web, "a", 1, http.StatusOK, "1-1,3-3")
	for _, number := range []int{2, 4} {
		expectProblem(t, tryNumber(web, "a", number, "refused"), http.StatusTooManyRequests, "queue is at its size limit")
	}
	postNumber(t, web, "a", 1, http.StatusOK, "1-1,3-3")
	// What is held has been acknowledged, so it passes the limit.
	web.Expect(http.StatusOK, http.MethodPost, "/publish?topic=first&retain=true", "x", inSequence("a", 2)...)
	takeNumbers(broker.Connect(v5, "reader", mqtttest.Persistent), 1, 3)
	expectProblem(t, web.Do(http.MethodPost, "/publish?topic=second&retain=true", "x", inSequence("a", 4)...), http.StatusTooManyRequests, "retained")

	broker.Reload(func(cfg *heirmq.Config) { cfg.Admission.PublishRatePerAddress = 1 })
	mqtttest.Eventually(t, "the rate limit", func() bool {
		answer := web.Do(http.MethodPost, "/publish?topic=other", "")
		return answer.Status == http.StatusTooManyRequests && strings.Contains(answer.Body, "messages a second")
	})
	postNumber(t, web, "a", 3, http.StatusOK, "1-3") // a repeat costs nothing
	expectTotals(t, &broker.Endpoints, map[string]int{"sequence_repeats_total": 2, `messages_refused_total{reason="rate_limit"}`: 1})
}
