package e2e

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// TestBridgeFaults sends messages both ways over a link that keeps breaking, and keeps killing the site.
func TestBridgeFaults(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		var plans []crossingPlan
		for _, far := range []centre{mosquittoCentre(), heirmqCentre()} {
			for _, protocol := range []heirmq.BridgeProtocol{heirmq.BridgeMQTT5, heirmq.BridgeMQTT311} {
				plans = append(plans, crossingPlan{far, protocol, 1}, crossingPlan{far, protocol, 2})
			}
		}
		for i, plan := range plans {
			t.Run(plan.String(), func(t *testing.T) {
				t.Parallel()
				crossThroughKills(t, plan, seed*uint64(len(plans))+uint64(i))
			})
		}
	})
}

func crossThroughKills(t *testing.T, plan crossingPlan, seed uint64) {
	far := plan.centre.start(t)
	link := newTCPLink(t, far)
	site := mqtttest.Serve(t, "--config", writeBridgeSettings(t, link, plan.protocol))
	awaitConnected(t, &site.Endpoints)
	var addresses atomic.Pointer[[]string]
	addresses.Store(&[]string{site.Address()})
	c := plan.start(t, seed, link, func() []string { return *addresses.Load() }, far)
	c.breakLink()
	c.Allow(c.count)

	dice, kills := rand.New(rand.NewPCG(seed, 1)), max(3, c.count/5000)
	for kill := range kills {
		stretch := c.count / (kills + 1)
		c.await(kill*stretch + 1 + dice.IntN(stretch))
		addresses.Store(new([]string)) // another test may get its port
		site.Restart()
		addresses.Store(&[]string{site.Address()})
	}
	t.Logf("the site was killed %d times", kills)
	c.finish(&site.Endpoints)
}
