package e2e

import (
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestSOAPManual(t *testing.T) {
	mqtttest.Need(t, "curl")
	to := newConsumer(t, acksInReplies)
	broker, _ := startWeb(t, calling(to.URL))
	subscriber := broker.Connect(v5, "subscriber").Subscribe(1, "#")
	for _, example := range mqtttest.ShellExamples(t, "../docs/soap.md") {
		output := example.Run(t, "http://127.0.0.1:8081", broker.WebURL(), "http://127.0.0.1:9000", to.URL).Succeed()
		expectSame(t, "the output of "+example.Script, output, example.Output)
	}
	subscriber.Take("boiler/heat", `<p:reading xmlns:p="urn:example:plant">71.5</p:reading>`)
	subscriber.Take("orders", "order 1")
	subscriber.Take("orders", "order 2")
	subscriber.ExpectNothing()
}
