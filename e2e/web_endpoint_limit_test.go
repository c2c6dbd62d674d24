package e2e

import (
	"net/http"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestWebhooksAndSOAPSubscriptionsShareALimit(t *testing.T) {
	mqtttest.OneProcess(t, "each node has a limit of its own")
	to := newConsumer(t, takesAnything)
	broker, web := startWeb(t, mqtttest.InMemory, calling(to.URL), func(cfg *heirmq.Config) { cfg.Limits.MaxEndpoints = 2 })
	operator, c := newAPIUser(t, &broker.Endpoints), soap12.client(t, web)
	callAPI(t, &broker.Endpoints, "PUT", "webhooks/first", hookTo(to.URL, "a"))
	c.subscribe(to, "a")

	const words = "limit of 2 webhooks, SOAP subscriptions and bridges"
	operator.refused(http.StatusConflict, "PUT webhooks/second", hookTo(to.URL, "a"), words)
	c.refused("", soapSubscribe(to.URL, mqttDialect, "a", ""), words)
	callAPI(t, &broker.Endpoints, "PUT", "webhooks/first", hookTo(to.URL, "b")) // a change adds none
	callAPI(t, &broker.Endpoints, "DELETE", "webhooks/first", "")
	callAPI(t, &broker.Endpoints, "PUT", "webhooks/second", hookTo(to.URL, "a"))
}
