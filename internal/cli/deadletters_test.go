package cli

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestDeadLetters(t *testing.T) {
	o, broker := operate(t)
	const id = "../printer"
	o.run("dead-letters").shows("No dead letters.")
	o.run("dead-letters", "limit", id).shows("has no limit of its own")
	o.run("dead-letters", "limit", id, "0").shows("any number of times")
	o.run("dead-letters", "limit", id, "3")
	o.run("dead-letters", "limit", id).shows("parked after 3 failures")
	o.fails("not a number", "dead-letters", "limit", id, "many")
	o.fails("takes no number", "dead-letters", "limit", id, "3", "--clear")

	printer, sender := broker.Connect(mqtttest.V5, id, mqtttest.Persistent).Subscribe(1, "jobs"), broker.Connect(mqtttest.V5, "sender")
	for _, payload := range []string{"\x1b[2J", "2", "3", "4", "5"} {
		sender.Publish("jobs", payload, 1)
		printer.Send(&packets.Puback{PacketID: printer.Receive().PacketID, ReasonCode: packets.PubackUnspecifiedError})
	}
	printer.Ping()
	letters := runJSON[[]api.DeadLetter](o, "dead-letters", "list", id)
	o.run("dead-letters").shows(id+"|"+letters[0].ID+"|"+moment(letters[0].Time)+"|1|"+id+"|the client refused it", `|jobs|1|sender|4 B|"\x1b[2J"`)
	o.run("dead-letters", "list", "sender").shows("sender has no dead letters.")
	o.run("clients", "show", id).shows("Dead letters|5")
	o.run("status").shows("Dead letters|5 held, 5 parked")

	o.fails("MESSAGE is empty", "dead-letters", "rm", id, "")
	o.fails("no dead letter", "dead-letters", "rm", id, "..")
	o.run("dead-letters", "rm", id, letters[0].ID, letters[1].ID, letters[0].ID).shows("Removed 2 dead letters")
	o.fails("stopped after removing 1 dead letter", "dead-letters", "rm", id, letters[2].ID, "unknown")
	printer.Disconnect()
	o.run("dead-letters", "retry", id, letters[4].ID).shows("Queued 1 dead letter")
	o.run("dead-letters", "retry", id).shows("Queued 1 dead letter")
	o.run("dead-letters", "rm", id).shows("Removed 0 dead letters")

	o.run("queue", "rm", id, runJSON[[]api.Message](o, "queue", "show", id)[0].ID).shows("Removed message")
	o.fails("no message", "queue", "rm", id, "unknown")
	broker.Connect(mqtttest.V5, id, mqtttest.Persistent).Take("jobs", "4")

	o.run("dead-letters", "limit", id, "--clear").shows("has no limit of its own").lacks("nothing has changed")
	o.run("dead-letters", "limit", id, "--clear").shows("nothing has changed")
}
