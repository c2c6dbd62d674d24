package e2e

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestRebootLoopLeavesFewSessionsAndLosesNothing(t *testing.T) {
	t.Parallel()
	const reboots = 100
	broker := mqtttest.Start(t)
	spare := broker.Connect(mqtttest.V5, "spare").Subscribe(1, "$heir/standby", "jobs")
	publisher := broker.Connect(mqtttest.V5, "publisher")
	for i := range reboots {
		broker.Connect(mqtttest.V5, "device").Subscribe(1, "$heir/successor/spare", "jobs")
		broker.Connect(mqtttest.V5, "device")
		publisher.Publish("jobs", numbered(i, 1), 1)
		spare.Take("jobs", numbered(i, 1))
	}
	mqtttest.Eventually(t, "all but 16 old sessions to go", func() bool {
		_, list := broker.Request("GET", "/api/v1/successions?limit=1000", "")
		return strings.Count(list, `"replaced":true`) <= 16
	})
	newAPIUser(t, &broker.Endpoints).sees("GET successions?after=e", "", `{"items":[{"client":"spare","covers":["device"]}]}`)
}
