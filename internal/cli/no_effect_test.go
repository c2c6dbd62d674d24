package cli

import (
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestRequestsWithNoEffectAreRefusedOrExplained(t *testing.T) {
	const url = "http://127.0.0.1:9/in" // never called, as nothing is published
	o, _ := operate(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Web.AllowURLs = []string{url} })
	o.fails("its own successor", "successors", "set", "a", "a")
	o.fails("add * to the successors", "successors", "set", "a", "b", "--vendor=acme")
	o.fails("--expiry must be longer", "successors", "set", "a", "b", "--expiry=0")
	o.fails("cannot stand in for itself", "successors", "offer", "a", "--for=a")
	o.fails("--for is empty", "successors", "offer", "a", "--for=")
	o.fails("--key is empty", "tags", "export", "--key=")
	o.fails("no message", "webhooks", "set", "h", url, "$heir/standby", "$heir/successor/b", "$heir/tags/region")
	o.fails("--secret-file is empty", "webhooks", "set", "h", url, "jobs", "--secret-file=")
	o.fails("no ban covers it", "ban", "add", "--client=$web/hook/h")

	o.run("tags", "rm", "a").shows("nothing has changed")
	o.run("tags", "keys", "a", "--clear").shows("have not changed")
	o.run("tags", "keys", "a", "regoin").shows("has no tag for regoin")
	o.run("tags", "keys", "a", "--clear").lacks("have not changed")
	o.run("successors", "offer", "b", "--for=c")
	o.run("successors", "clear", "b").shows("nothing has changed")
	o.run("successors", "set", "a", "a,b,*", "--vendor=acme", "--json").shows("a cannot stand in for itself", "offer is only for c")
	o.run("successors", "clear", "a", "--offer").shows("nothing has changed")
	o.run("successors", "clear", "a").lacks("nothing has changed")
	o.run("webhooks", "set", "h", url, "$heir/standby?all")
}
