package e2e

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestARequestThatCannotDoWhatItSeemsToIsExplained(t *testing.T) {
	t.Parallel()
	rules := "topic #\ntopic $SYS/#\ntopic $delayed/#\ntopic $CONTROL/#\ntopic $heir/#\ntopic deny secret/#\n"
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, rules))
	client := broker.Connect(v5, "c", mqtttest.Will("open", "", 0))
	client.Subscribe(1, "a/#", "$share/g/b", "$tag/k/c", "$SYS/#", "$SYS/broker/clients/+", "$SYS/clients/x/connected")
	client.Publish("d", "", 1)
	expectSame(t, "the warnings about sound requests", broker.Log.Lines("level=WARN"), nil)

	for _, filter := range []string{"$exclusive/a", "$queue/a", "$SHARE/g/a", "$share/g/$local/a", "$sys/#"} {
		client.Subscribe(1, filter)
		broker.Log.Await("level=WARN", "no special meaning", filter)
	}
	for _, name := range []string{"$delayed/5/a", "$CONTROL/dynamic-security/v1"} {
		client.Publish(name, "", 1)
		client.Publish(name+"/again", "", 1)
		expectSame(t, "the lines about a prefix", len(broker.Log.AwaitCount(1, "level=WARN", "no special meaning", name)), 1)
	}
	client.Subscribe(1, "$SYS/brokers/+/clients/#", "secret/+")
	broker.Log.Await("publishes no $SYS topic", "$SYS/brokers/+/clients/#")
	broker.Log.Await("read nothing", "secret/+")
	client.SubscribeWith(&packets.Properties{User: []packets.User{{Key: "heir-tag", Value: "k"}}}, packets.SubOptions{Topic: "e"})
	broker.Log.Await("takes only heir-tags", "property=heir-tag")
	client.Subscribe(1, "$heir/successor/c")
	broker.Log.Await("names only itself")
	broker.Connect(v5, "doomed", mqtttest.Will("secret/gone", "", 0))
	broker.Log.Await("will's topic", "client=doomed")
}
