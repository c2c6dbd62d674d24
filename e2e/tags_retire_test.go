package e2e

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestBalanceNamesAWorkerThatWasLeftOut(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	broker.Request("POST", "/api/v1/tags", `{"sensor":{"region":"south"},"w2":{"region":"south"},"elsewhere":{"region":"south"}}`)
	broker.Connect(mqtttest.V5, "w1").Subscribe(1, "$tag/region/sensors/#")
	broker.Connect(mqtttest.V5, "w2").Subscribe(1, "$tag/region/sensors/#")
	broker.Connect(mqtttest.V5, "elsewhere").Subscribe(1, "$tag/region/alarms/#")
	_, plan := broker.Request("POST", "/api/v1/tags/balance", `{"key":"region","workers":["w1"],"dry_run":true}`)
	if !strings.Contains(plan, `"others":["w2"]`) {
		t.Errorf("the plan is %s", plan)
	}
}
