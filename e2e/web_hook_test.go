package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func failingAfter(d time.Duration) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Web.FailAfter = d }
}

// expectSigned checks a call as the manual says.
func (c hookCall) expectSigned(t *testing.T, secret string) {
	t.Helper()
	mac := hmac.New(sha256.New, []byte(secret))
	for _, name := range []string{"Time", "Sequence", "Message-Number", "Topic", "For", "Term"} {
		_, _ = fmt.Fprintln(mac, c.Get("Heir-"+name))
	}
	_, _ = io.WriteString(mac, c.body)
	expectSame(t, "the signature", c.Get("Heir-Signature"), fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	seconds, _ := strconv.ParseInt(c.Get("Heir-Time"), 10, 64)
	expectSame(t, "whether Heir-Time is recent", time.Since(time.Unix(seconds, 0)).Abs() < time.Minute, true)
}

// awaitLastFailure is about the webhook h.
func awaitLastFailure(u *apiUser, words string) {
	u.t.Helper()
	mqtttest.Eventually(u.t, "a last failure with "+words, func() bool {
		failure := readAPI[api.Webhook](u, "GET webhooks/h", "").LastFailure
		return failure != nil && strings.Contains(failure.Cause, words)
	})
}

func TestWebhookPostsSignedMessagesInOrder(t *testing.T) {
	t.Parallel()
	in := newInbox(t)
	broker := mqtttest.Start(t, calling(in.URL), allowingControlCharacters)
	u, publisher := newAPIUser(t, &broker.Endpoints), broker.Connect(v5, "publisher")
	secret := readAPI[api.Webhook](u, "PUT webhooks/h", `{"filter":"a/#","url":"`+in.URL+`","authorization":"Bearer t0ken"}`).Secret

	const forged = "x +é%\r\nForged: true\r\n\r\n"
	topic := "a/" + strings.ReplaceAll(forged, "+", "")
	for _, contentType := range []string{"text/plain; charset=utf-8", "text/plain\r\nForged: true", "words"} {
		publisher.PublishPacket(&packets.Publish{Topic: topic, Payload: []byte("\xff" + forged), Properties: &packets.Properties{
			ContentType: contentType, User: []packets.User{{Key: "heir-for", Value: "x"}, {Key: "Heir-Term", Value: "9"}, {Key: "Forged", Value: forged}},
		}})
	}
	for i, contentType := range []string{"text/plain; charset=utf-8", "application/octet-stream", "application/octet-stream"} {
		call := in.take("\xff" + forged)
		call.expectSigned(t, secret)
		decoded, _ := url.PathUnescape(call.Get("Heir-Topic"))
		expectSame(t, "the headers",
			[]string{decoded, call.Get("Heir-Message-Number"), call.Get("Heir-Ack-Requested"), call.Get("Content-Type"), call.Get("Authorization")},
			[]string{topic, strconv.Itoa(i + 1), "true", contentType, "Bearer t0ken"})
		expectSame(t, "the forged headers", call.Get("Forged")+call.Get("Heir-For")+call.Get("Heir-Term"), "")
	}

	// A change keeps the secret and the sequence, unless it gives another.
	u.sees("PUT webhooks/h", in.hook("b"), `{"secret":null,"has_authorization":false}`)
	publisher.Publish("a/1", "unwanted", 1)
	publisher.Publish("b", "changed", 1)
	call := in.take("changed")
	call.expectSigned(t, secret)
	expectSame(t, "the number and the login", call.Get("Heir-Message-Number")+call.Get("Authorization"), "4")
	const chosen = "a secret of the operator's"
	u.sees("PUT webhooks/h", `{"filter":"b","url":"`+in.URL+`","secret":"`+chosen+`","authorization":"Bearer t0ken"}`, `{"secret":null}`)
	publisher.Publish("b", "new key", 1)
	in.take("new key").expectSigned(t, chosen)

	shown := broker.Log.String()
	for _, route := range []string{"webhooks", "webhooks/h", "clients", webClientRoute("hook/h")} {
		shown += string(u.expect(http.StatusOK, "GET "+route, ""))
	}
	for _, hidden := range []string{secret, chosen, "t0ken"} {
		expectSame(t, "whether "+hidden+" is shown", strings.Contains(shown, hidden), false)
	}
}

func TestWebhookRetriesAcrossARestartUntilPurged(t *testing.T) {
	t.Parallel()
	in := newInbox(t)
	broker := mqtttest.Start(t, calling(in.URL))
	u, publisher := newAPIUser(t, &broker.Endpoints), broker.Connect(v5, "publisher")
	u.sees("PUT webhooks/h", in.hook("jobs"), `{"state":"ok","last_failure":null}`)
	publisher.Publish("jobs", "1", 1)
	sequence := in.take("1").Get("Heir-Sequence")
	in.refuse(http.StatusInternalServerError)
	publisher.Publish("jobs", "2", 1)
	publisher.Publish("jobs", "3", 2)
	in.awaitRefusals(3)
	u.sees("GET webhooks/h", "", `{"state":"retrying","queued":2,"last_failure":{"cause":"the answer was 500 Internal Server Error"}}`)
	publisher.Disconnect()

	broker.Restart()
	awaitLastFailure(u, "500")
	in.refuse(0)
	expectSame(t, "the sequence", in.take("2").Get("Heir-Sequence"), sequence)
	in.take("3")
	u.awaits("GET webhooks/h", `{"state":"ok","queued":0,"last_failure":{"cause":"the answer was 500 Internal Server Error"}}`)

	// The inbox fails the test if the purge leaves a gap.
	in.refuse(http.StatusBadRequest)
	publisher = broker.Connect(v5, "publisher")
	publisher.Publish("jobs", "indigestible", 1)
	publisher.Publish("jobs", "behind it", 1)
	in.awaitRefusals(1)
	u.sees("DELETE "+webClientRoute("hook/h")+"/queue", "", `{"purged":2}`)
	publisher.Publish("jobs", "4", 1)
	in.refuse(http.StatusBadRequest)
	in.awaitRefusals(2) // so no call from before the purge is under way
	in.refuse(0)
	in.take("4")
}

func TestWebhookTakesOnlyASuccessForAnAnswer(t *testing.T) {
	t.Parallel()
	elsewhere := newInbox(t)
	var answer atomic.Pointer[http.HandlerFunc]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*answer.Load())(w, r) }))
	t.Cleanup(server.Close)
	answerWith := func(handler http.HandlerFunc) { answer.Store(&handler) }
	broker := mqtttest.Start(t, mqtttest.InMemory, calling(server.URL+"/in", elsewhere.URL))
	u := newAPIUser(t, &broker.Endpoints)
	for path, words := range map[string]string{"/inner": "allow-list", "/in/../out": "segment"} {
		u.refused(http.StatusBadRequest, "PUT webhooks/h", hookTo(server.URL+path, "jobs"), words)
	}
	u.sees("PUT webhooks/h", hookTo(server.URL+"/in?key=s3cret", "jobs"), `{"state":"ok"}`)

	answerWith(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP)
	broker.Connect(v5, "publisher").Publish("jobs", "1", 1)
	awaitLastFailure(u, "redirect")
	answerWith(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Heir-Ack", "2-5") })
	awaitLastFailure(u, "leaves out number 1")
	answerWith(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Heir-Ack", "all") })
	awaitLastFailure(u, "not a range")
	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.CallTimeout = 50 * time.Millisecond })
	answerWith(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	awaitLastFailure(u, "no answer came within 50ms")
	broker.Reload(calling(), func(cfg *heirmq.Config) { cfg.Web.CallTimeout = time.Hour })
	awaitLastFailure(u, "allow-list")
	u.sees("GET webhooks/h", "", `{"queued":1}`)

	answerWith(func(w http.ResponseWriter, _ *http.Request) { // a success that never ends
		for block := make([]byte, 64<<10); ; {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	})
	broker.Reload(calling(server.URL))
	u.awaits("GET webhooks/h", `{"queued":0}`)
	elsewhere.await("no call to have been redirected", func() bool { return len(elsewhere.accepted) == 0 })
	expectSame(t, "log lines with the URL's query", len(broker.Log.Lines("s3cret")), 0)
}

func TestWebhookChecksItsServersCertificate(t *testing.T) {
	t.Parallel()
	authority, in := mqtttest.NewAuthority(t), newInbox(t)
	server := httptest.NewUnstartedServer(in)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue("inbox").Certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	broker := mqtttest.Start(t, mqtttest.InMemory, calling(server.URL))
	callAPI(t, &broker.Endpoints, "PUT", "webhooks/h", hookTo(server.URL, "jobs"))
	broker.Connect(v5, "publisher").Publish("jobs", "1", 1)
	awaitLastFailure(newAPIUser(t, &broker.Endpoints), "certificate")
	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.CallCA = authority.CertFile })
	in.take("1")
}

func TestWebhookThatKeepsFailingLeavesItsMessagesToASuccessor(t *testing.T) {
	t.Parallel()
	first, second := newInbox(t), newInbox(t)
	broker := mqtttest.Start(t, calling(first.URL, second.URL), failingAfter(50*time.Millisecond), func(cfg *heirmq.Config) { cfg.Web.MaxBackoff = 200 * time.Millisecond })
	u, publisher := newAPIUser(t, &broker.Endpoints), broker.Connect(v5, "publisher")
	secret := readAPI[api.Webhook](u, "PUT webhooks/spare", second.hook("$heir/standby", "jobs")).Secret
	u.sees("PUT webhooks/main", first.hook("$heir/successor/$web%2Fhook%2Fspare", "jobs"), `{"state":"ok"}`)
	publisher.Publish("jobs", "1", 1)
	first.take("1")

	first.refuse(http.StatusServiceUnavailable)
	publisher.Publish("jobs", "2", 1)
	call := second.take("2")
	call.expectSigned(t, secret)
	expectSame(t, "the marks", []any{call.Get("Heir-For"), call.Get("Heir-Term") != "", call.Get("Heir-Redelivered")}, []any{"%24web/hook/main", true, "true"})
	broker.Log.Await("WARN", "counts as a failed client", "$web/hook/main", "503")
	u.awaits("GET webhooks/spare", `{"queued":0}`)

	// Its server takes connections, so it is given another chance.
	first.refuse(0)
	u.awaits("GET "+webClientRoute("hook/main"), `{"online":true}`)
	publisher.Publish("jobs", "3", 1)
	first.take("3")
	u.awaits("GET webhooks/main", `{"state":"ok","queued":0}`) // or else the spare would rightly get it too

	// Off the allow-list it cannot even be probed, so it stays failed.
	broker.Reload(calling(second.URL))
	publisher.Publish("jobs", "4", 1)
	second.take("4")
	u.awaits("GET webhooks/main", `{"state":"failed"}`)
	publisher.Publish("jobs", "5", 1)
	expectSame(t, "Heir-Redelivered", second.take("5").Get("Heir-Redelivered"), "")
}

func TestWebhookFeedsAnotherBroker(t *testing.T) {
	far, _ := startWeb(t, withPasswordFile(t, "feeder", "reader"))
	reader := far.Connect(v5, "reader", ownLogin("reader")).Subscribe(1, "#")
	proxy := mqtttest.NewLossyProxy(t, 1, far.WebURL)
	proxy.SetOdds(15)
	near := mqtttest.Start(t, calling(proxy.URL, far.Web))
	define := func(base string) {
		_, login, _ := strings.Cut(ownBasic("feeder"), ": ")
		callAPI(t, &near.Endpoints, "PUT", "webhooks/far", `{"filter":"jobs/#","url":"`+base+`/publish","authorization":"`+login+`"}`)
	}
	define(proxy.URL)
	const count = 100
	publisher := near.Connect(v5, "publisher")
	fill(publisher, "jobs/é 1", count, 3)
	for i := range count {
		reader.Take("jobs/é 1", numbered(i, 3))
	}
	newAPIUser(t, &near.Endpoints).awaits("GET webhooks/far", `{"queued":0}`)

	// The far broker forgets the sequence, as it does one that has long been idle.
	define(far.Web)
	for round := range 2 {
		for i := range 3 {
			publisher.Publish("jobs/later", numbered(10*round+i, 2), 1)
			reader.Take("jobs/later", numbered(10*round+i, 2))
		}
		newAPIUser(t, &near.Endpoints).awaits("GET webhooks/far", `{"queued":0}`)
		for _, sequence := range readAPI[api.Page[api.Client]](newAPIUser(t, &far.Endpoints), "GET clients?search=$web/sequence/", "").Items {
			callAPI(t, &far.Endpoints, "DELETE", "clients/"+url.PathEscape(sequence.ID), "")
		}
	}
	reader.ExpectNothing()
}

func TestWebhookReleasesAMessageOnceIfTheAnswerIsLost(t *testing.T) {
	far, _ := startWeb(t, mqtttest.InMemory, openToAnyone) // a caller behind a proxy is not local
	reader := far.Connect(v5, "reader").Subscribe(1, "#")
	target, err := url.Parse(far.Web)
	mqtttest.Check(t, err)
	var lost atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ModifyResponse = func(answer *http.Response) error {
		if answer.Request.Method == http.MethodDelete && !lost.Swap(true) {
			answer.StatusCode = http.StatusBadGateway
		}
		return nil
	}
	proxy := httptest.NewServer(forward)
	t.Cleanup(proxy.Close)
	near := mqtttest.Start(t, mqtttest.InMemory, calling(proxy.URL))
	callAPI(t, &near.Endpoints, "PUT", "webhooks/far", hookTo(proxy.URL+"/publish", "jobs"))
	publisher := near.Connect(v5, "publisher")
	publisher.Publish("jobs", "1", 1)
	reader.Take("jobs", "1")
	mqtttest.Eventually(t, "the acknowledgement", func() bool {
		state := readAPI[api.Client](newAPIUser(t, &near.Endpoints), "GET "+webClientRoute("hook/far"), "")
		return state.Queued+state.InFlight == 0
	})

	forgotten := readAPI[api.Page[api.Client]](newAPIUser(t, &far.Endpoints), "GET clients?search=$web/sequence/", "").Items[0]
	callAPI(t, &far.Endpoints, "DELETE", "clients/"+url.PathEscape(forgotten.ID), "")
	for _, payload := range []string{"2", "3"} {
		publisher.Publish("jobs", payload, 1)
		reader.Take("jobs", payload)
	}
	expectSame(t, "whether an answer was lost", lost.Load(), true)
}
