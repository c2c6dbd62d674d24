package e2e

import (
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// startOpenWeb serves anonymous applications beyond loopback, and calls them on loopback.
func startOpenWeb(t *testing.T, tweaks ...mqtttest.Tweak) (*mqtttest.Broker, *mqtttest.WebClient) {
	broker, _ := startWeb(t, append(tweaks, mqtttest.InMemory, openToAnyone, func(cfg *heirmq.Config) { cfg.Web.Address = "0.0.0.0:0" })...)
	return broker, mqtttest.NewWebClient(t, func() string {
		listener, err := url.Parse(broker.WebURL())
		mqtttest.Check(t, err)
		return "http://127.0.0.1:" + listener.Port()
	})
}

func TestWebBeyondLoopbackAnswersStrangersOnlyToItsOwnNames(t *testing.T) {
	broker, web := startOpenWeb(t, func(cfg *heirmq.Config) { cfg.Web.PublicURL = "http://broker.example:8081" })
	machine, err := os.Hostname()
	mqtttest.Check(t, err)
	for _, host := range []string{"10.0.0.7:8081", "[fe80::1]:8081", "localhost.", "heirmq", "pi.local", "mq.default.svc", "A.Internal.", machine, "Broker.Example:80"} {
		web.Expect(http.StatusOK, "POST", toJobs, "", "Host: "+host)
	}
	for _, host := range []string{"rebound.example:8081", "10.0.0.7.rebound.example", "local.rebound.example", "a.broker.example", "notlocal.", "a.notlocal"} {
		expectProblem(t, web.Do("GET", "/subscribe?filter=%23", "", "Host: "+host), http.StatusForbidden, "web-public-url")
		// With no login method, a name and a token prove nothing.
		web.Expect(http.StatusForbidden, "GET", "/subscribe?filter=%23&access_token=x", "", "Host: "+host)
		web.Expect(http.StatusForbidden, "POST", toJobs, "", "Host: "+host, basic("ann", "x"))
		fault := web.Expect(http.StatusInternalServerError, "POST", "/soap", "", "Host: "+host) // as SOAP 1.1 has it
		expectSame(t, "the fault names the cause", strings.Contains(fault.Body, "web-public-url"), true)
	}
	broker.Reload(withPasswordFile(t, "ann"))
	web.Expect(http.StatusOK, "POST", toJobs, "", "Host: any.example", ownBasic("ann"))
	web.Expect(http.StatusForbidden, "POST", toJobs, "", "Host: any.example")
	web.Expect(http.StatusForbidden, "POST", toJobs, "", "Host: any.example", basic("", "x"))
}

func TestWebTellsPagesFromProgramsWithoutUserAgent(t *testing.T) {
	_, web := startOpenWeb(t)
	for _, language := range []string{"en-US,en;q=0.9", "*", ""} {
		for _, agent := range []string{"Mozilla/5.0", "curl/8.5.0", "node", ""} {
			expectProblem(t, web.Do("GET", "/subscribe?filter=%23", "", "Accept-Language: "+language, "User-Agent: "+agent), http.StatusForbidden, "Referer")
		}
	}
	web.Expect(http.StatusForbidden, "GET", "/subscribe?filter=%23", "", "Accept-Language: en", "User-Agent: Mozilla/5.0", ownBasic("ann"))
	for _, program := range [][]string{
		{"User-Agent: curl/8.5.0", "Accept: */*"},
		{"User-Agent: python-requests/2.32.3", "Accept: */*", "Accept-Encoding: gzip, deflate"},
		{"User-Agent: node", "Accept: */*", "Accept-Language: *", "Sec-Fetch-Mode: cors"},
		{"User-Agent: Mozilla/5.0 (Windows NT 10.0; Microsoft Windows 10.0.19045; en-US) PowerShell/7.4.1"},
		{"User-Agent: Panel/1 CFNetwork/1490.0.4 Darwin/23.2.0", "Accept-Language: en-GB", ownBasic("ann")},
		{"User-Agent: Mozilla/5.0", "Accept-Language: en,*", "Sec-Fetch-Site: none"},
	} {
		web.Subscribe("filter=jobs", program...)
	}
}

func TestAStreamEndsWhenAReloadTakesItsSiteAway(t *testing.T) {
	broker, web := startOpenWeb(t, func(cfg *heirmq.Config) {
		cfg.Web.Origins, cfg.Web.PublicURL = []string{"http://kept.example", "http://gone.example"}, "http://broker.example"
	})
	kept := web.Subscribe("filter=jobs", "Origin: http://kept.example")
	ending := []*mqtttest.EventStream{
		web.Subscribe("filter=jobs&client=page", "Origin: http://gone.example"),
		web.Subscribe("filter=jobs", "Accept-Language: en", "Referer: http://gone.example/"),
		web.Subscribe("filter=jobs", "Host: broker.example"),
		web.Subscribe("filter=quiet", "Origin: http://gone.example"),
	}
	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.Origins, cfg.Web.PublicURL = cfg.Web.Origins[:1], "" })
	web.Expect(http.StatusOK, "POST", toJobs, "after")
	kept.Take("jobs", "after")
	for _, stream := range ending {
		stream.ExpectEnd()
		stream.Raw.Await(`"status":403`)
	}
}
