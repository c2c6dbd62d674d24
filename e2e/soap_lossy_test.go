package e2e

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// TestSOAPThroughLossAndAKill sends a sequence to the broker, which sends each
// message on to two consumers. Every way is lossy.
func TestSOAPThroughLossAndAKill(t *testing.T) {
	t.Parallel()
	const senders = 4
	count := 400
	if given, err := strconv.Atoi(os.Getenv("HEIRMQ_TEST_MESSAGES")); err == nil {
		count = given
	}
	consumers := []*consumer{newConsumer(t, acksInReplies), newConsumer(t, acksOnClose)}
	var webURL atomic.Pointer[string]
	proxies := []*mqtttest.LossyProxy{
		mqtttest.NewLossyProxy(t, 1, func() string { return consumers[0].URL }),
		mqtttest.NewLossyProxy(t, 2, func() string { return consumers[1].URL }),
		mqtttest.NewLossyProxy(t, 3, func() string { return *webURL.Load() }),
	}
	server := mqtttest.Serve(t, append(callingFlags(proxies[0].URL), "--web-allow-urls", proxies[1].URL)...)
	webURL.Store(new(server.Web))
	c := soap12.client(t, server.WebClient())
	for _, proxy := range proxies[:2] {
		c.call("", soapSubscribe(proxy.URL, mqttDialect, "t", ""))
	}
	id := c.createSequence()

	var numbers atomic.Uint64
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: senders}}
	defer client.CloseIdleConnections()
	for range senders {
		sending.Go(func() {
			for number := numbers.Add(1); number <= uint64(count); number = numbers.Add(1) {
				envelope := c.envelope(rmNumber(id, number)+rmAbout("AckRequested", id), soapNotify("t", strconv.FormatUint(number, 10)))
				for t.Context().Err() == nil && !acknowledges(client, proxies[2].URL+"/soap", envelope, int(number)) {
					time.Sleep(quickBackoff)
				}
			}
		})
	}

	for number := 1; number <= count; number++ {
		if number == count/3 {
			server.Restart()
			webURL.Store(new(server.Web))
		}
		for _, to := range consumers {
			to.take(strconv.Itoa(number))
		}
	}
	sending.Wait()
	expectSame(t, "the last acknowledgement", c.call("", rmAbout("TerminateSequence", id)).acknowledged(), "1-"+strconv.Itoa(count)+" final")
	c.send("", soapNotify("t", "end"))
	for _, to := range consumers {
		to.take("end")
	}
	for _, proxy := range proxies {
		if mishaps := proxy.Mishaps(); slices.Contains(mishaps[:], 0) {
			t.Errorf("a proxy's mishaps are %v; want some of each kind", mishaps)
		}
	}
}

// acknowledges posts a numbered message, and reports whether the answer covers it.
func acknowledges(client *http.Client, url, envelope string, number int) bool {
	response, err := client.Post(url, soap12.mediaType, strings.NewReader(envelope))
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	if m, err := readSOAP(string(text)); err == nil && m.Header.SequenceAcknowledgement != nil {
		for _, r := range m.Header.SequenceAcknowledgement.AcknowledgementRange {
			if r.Lower <= number && number <= r.Upper {
				return true
			}
		}
	}
	return false
}
