package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClientsAndUsers(t *testing.T) {
	o, broker := operate(t)
	o.run("clients").shows("No clients.")
	if text := o.run("clients", "--json").text; text != "[]\n" {
		t.Errorf("no clients are %q", text)
	}
	phone := broker.Connect(mqtttest.V5, "phone", mqtttest.Login("ann", "x"), mqtttest.Persistent)
	phone.Subscribe(1, "news/#")
	broker.Connect(mqtttest.V311, "laptop", mqtttest.Login("ann", "x"))
	broker.Connect(mqtttest.V5, "meter", mqtttest.Persistent).Disconnect()

	o.run("status").shows("Clients|2 online, 3 sessions, 1 subscription")
	o.run("clients").shows("phone|online|ann|127.0.0.1:", "meter|offline|-|-|0|0|0")
	o.run("clients", "list", "--offline").shows("meter").lacks("phone")
	o.run("clients", "--online").shows("phone").lacks("meter")
	o.run("clients", "--user=").shows("meter").lacks("phone")
	o.run("clients", "--user=ann", "--search=top").shows("laptop").lacks("phone")
	o.run("clients", "show", "phone").shows("Session|persistent", "news/#|1|no")
	o.run("users").shows("ann|2|laptop,phone")
	o.run("users", "show", "ann").shows("laptop|", "phone|")

	o.run("clients", "kick", "phone").shows("Disconnected phone.")
	phone.Drain()
	o.run("clients", "show", "phone").shows("State|offline")
	o.run("clients", "end", "phone")
	o.fails(`"phone"`, "clients", "show", "phone")
}

func TestQueueAndExplain(t *testing.T) {
	o, broker := operate(t)
	away := broker.Connect(mqtttest.V5, "away", mqtttest.Persistent)
	away.Subscribe(1, "jobs/#")
	away.Disconnect()
	sender := broker.Connect(mqtttest.V5, "sender")
	sender.Publish("jobs/1", "first", 1)
	sender.Publish("jobs/2", strings.Repeat("é", 5000), 1)

	o.run("queue", "show", "away").shows("queued|jobs/1|1|sender|5 B|first\n", "|9.8 KiB|"+strings.Repeat("é", previewCharacters)+"...\n")
	first := runJSON[[]api.Message](o, "queue", "show", "away")[0]
	o.run("queue", "show", "away").shows("\n" + first.ID + "|" + moment(first.Time) + "|queued|jobs/1|")
	o.run("clients", "show", "away").shows("Waiting since|"+moment(first.Time), "First message|"+first.ID+" on jobs/1, from sender")
	o.run("explain", "jobs/3", "--from", "sender").shows("away|jobs/#|yes|")
	o.run("explain", "jobs/3", "--qos", "0").shows("away|jobs/#|no|")
	o.run("explain", "other").shows(`No subscription matches "other".`)
	o.run("explain", "other", "--to", "away").shows("away|-|no|no filter of the client matches")
	o.fails("--to is empty", "explain", "other", "--to=")
	o.fails("QoS 3", "explain", "jobs/3", "--qos=3")

	o.run("queue", "purge", "away").shows("Purged 2 messages")
	o.run("queue", "show", "away").shows("Nothing waits for away.")
	o.run("clients", "show", "away").shows("Dropped|2 (purged 2)")
}

func TestRetained(t *testing.T) {
	o, broker := operate(t)
	for _, topic := range []string{"a/1/x&y", "a/2/x&y", "b"} {
		mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: topic, Payload: []byte("on"), QoS: 1, Retain: true}))
	}
	o.run("retained", "list", "a/+/x&y").shows("a/1/x&y|1|-|2 B|on", "a/2/x&y").lacks("\nb|")
	o.fails("#", "retained", "rm", "a/#/b")
	o.run("retained", "rm", "a/+/x&y").shows("Removed 2 retained messages.")
	if left := runJSON[[]api.Message](o, "retained"); len(left) != 1 || left[0].Topic != "b" || string(left[0].Payload) != "on" {
		t.Errorf("left: %v", left)
	}
}

func TestBan(t *testing.T) {
	o, broker := operate(t)
	noisy := broker.Connect(mqtttest.V5, "noisy")
	before := time.Now()
	ban := runJSON[admission.Ban](o, "ban", "add", "--client=noisy", "--for=1h", "--reason=too loud")
	if ban.Until.Before(before.Add(time.Hour-time.Second)) || ban.Until.After(time.Now().Add(time.Hour)) {
		t.Errorf("the ban ends at %v", ban.Until)
	}
	noisy.Drain()
	if broker.Dial(mqtttest.V5).TryConnect("noisy") == 0 {
		t.Error("a banned client got in")
	}
	o.run("ban", "add", "--address=192.0.2.0/24").shows("Banned address 192.0.2.0/24 until further notice.")
	o.run("ban").shows(ban.ID+"|client noisy|", "|no|too loud", "address 192.0.2.0/24|-|")
	o.run("ban", "rm", ban.ID)
	broker.Connect(mqtttest.V5, "noisy")

	o.fails(ban.ID, "ban", "rm", ban.ID)
	o.fails("say whom to ban", "ban", "add")
	o.fails("longer than zero", "ban", "add", "--user=a", "--for=0")
	o.fails("not an IP address", "ban", "add", "--address=nowhere")
}

func TestSuccessors(t *testing.T) {
	o, broker := operate(t)
	worker, spare := broker.Connect(mqtttest.V5, "worker", mqtttest.Persistent), broker.Connect(mqtttest.V5, "spare%1")
	worker.Subscribe(1, "jobs/#")
	sender := broker.Connect(mqtttest.V5, "sender")

	o.run("successors", "set", "worker", "spare%1", "--grace=5s", "--on=any").shows("Successors|spare%1", "grace|5s", "on|any", "spare%1 cannot stand in")
	o.run("successors", "--uncovered").shows("worker|online|(uncovered)|0|0|spare%1|")
	o.run("successors", "offer", "spare%1", "--standby", "--all", "--for=worker").shows("Offer|standby", "inherits|everything", "for|worker")
	o.run("successors").shows("worker|online|spare%1|")
	o.run("successors", "--uncovered").lacks("worker")

	o.run("successors", "hand-over", "worker").shows("spare%1 stands in for worker")
	sender.Publish("jobs/1", "during", 1)
	spare.Take("jobs/1", "during")
	spare.ExpectNothing()
	o.run("successors").shows("worker|covered (by hand)|spare%1|", "|standby|worker\n")
	o.run("successors", "release", "worker")
	sender.Publish("jobs/2", "after", 1)
	worker.Take("jobs/2", "after")

	o.run("successors", "clear", "spare%1", "--offer")
	o.run("successors", "show", "worker").shows("set by|operator")
	o.run("successors", "clear", "worker")
	o.run("successors").shows("No client has named a successor")
	o.fails("has named no successor", "successors", "show", "worker")
	o.fails("has no successors", "successors", "hand-over", "worker")
	o.run("successors", "set", "worker", `a,"b,c"`, "*", "mac:02-00-00-00-00-0A").shows(`Successors|a,"b,c",*,mac:02:00:00:00:00:0a`)
	o.fails("failure or any", "successors", "set", "worker", "a", "--on=sometimes")
}
