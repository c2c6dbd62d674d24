package broker

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// These run on a simulated clock, since an overlap is long.

func (r *rig) startWorkerClean(filters ...string) *device {
	d := &device{rig: r}
	d.conn = r.worker.Accept(d, Peer{})
	d.write((&packet.Connect{Version: packet.V5, ClientID: "worker", CleanStart: true}).Append(nil))
	for _, filter := range filters {
		d.subscribe(filter)
	}
	return d
}

func TestCoverEndsOnlyOnceItsClientIsTrulyBack(t *testing.T) {
	const declaration, long = "$heir/successor/spare", 3 * succession.Overlap
	for name, c := range map[string]struct {
		comeBack func(*rig)
		covered  bool
	}{
		"it fails before it subscribes": {func(r *rig) { r.startWorkerClean().fail() }, true},
		"it fails after its declaration, again and again": {func(r *rig) {
			for range 100 {
				r.startWorkerClean(declaration).fail()
				time.Sleep(time.Second)
			}
		}, true},
		"it fails between its filters":    {func(r *rig) { r.startWorkerClean(declaration, "b").fail() }, true},
		"it fails before its declaration": {func(r *rig) { r.startWorkerClean("a").fail() }, true},
		"it fails each time with another filter": {func(r *rig) {
			for i := range 40 {
				r.startWorkerClean(declaration, fmt.Sprint("reply/", i)).fail()
			}
		}, true},
		"it stays without a declaration, and then fails": {func(r *rig) {
			worker := r.startWorkerClean("a")
			time.Sleep(long)
			worker.fail()
		}, false},
		"it hangs before it subscribes": {func(r *rig) { r.startWorkerClean(declaration) }, true},
		"it stays, with other filters":  {func(r *rig) { r.startWorkerClean("b") }, false},
		"it says goodbye":               {func(r *rig) { r.startWorkerClean().write(packet.Disconnect{}.Append(nil, packet.V5)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				spare, publisher := r.join("spare", "$heir/standby", "a"), r.join("publisher")
				r.startWorkerClean(declaration, "a").fail()
				c.comeBack(r)
				time.Sleep(long)
				publisher.publish(&packet.Publish{QoS: 1})
				if got := spare.read(); (len(got) == 1) != c.covered {
					t.Errorf("the spare got %q", got)
				}
				if sessions := r.totals().Sessions; sessions > 20 {
					t.Errorf("%d sessions are left", sessions)
				}
			})
		})
	}
}
