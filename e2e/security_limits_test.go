package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func admitting(limits heirmq.Admission) mqtttest.Tweak {
	return func(cfg *heirmq.Config) {
		limits.FlapWindow, limits.FlapBan = time.Hour, time.Hour
		cfg.Admission = limits
	}
}

func TestConnectionsAreLimitedByUserAndAddress(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, behindAProxy, withPasswordFile(t, "ann", "bob"))
	try := func(want byte, id, user, address string) *mqtttest.Client {
		t.Helper()
		return expectConnack(t, dialFrom(t, broker, address), want, id, ownLogin(user))
	}
	early := try(loginAccepted, "a1", "ann", "192.0.2.1")
	broker.Reload(admitting(heirmq.Admission{ConnectionsPerUser: 2, ConnectionsPerAddress: 2}))
	try(loginAccepted, "a2", "ann", "192.0.2.1")
	try(loginOverQuota, "a3", "ann", "192.0.2.2")
	try(loginOverQuota, "b1", "bob", "192.0.2.1")
	try(loginAccepted, "b1", "bob", "192.0.2.2")
	try(loginAccepted, "a2", "ann", "192.0.2.1") // a takeover needs no room
	early.Disconnect()
	try(loginAccepted, "a3", "ann", "192.0.2.1")
}

func TestConnectRatesAreLimited(t *testing.T) {
	t.Parallel()
	for _, limits := range []heirmq.Admission{{ConnectRatePerUser: 1}, {ConnectRatePerAddress: 1}} {
		broker := mqtttest.Start(t, mqtttest.InMemory, behindAProxy, withPasswordFile(t, "ann", "bob"), admitting(limits))
		attempt := func() byte { return dialFrom(t, broker, "192.0.2.1").TryConnect("", ownLogin("ann")) }
		mqtttest.Eventually(t, "a refusal", func() bool { return attempt() == loginTooOften })
		dialFrom(t, broker, "192.0.2.2").Connect("", ownLogin("bob"))
	}
}

func TestAFastPublisherIsSlowedAndLosesNothing(t *testing.T) {
	t.Parallel()
	const rate, count = 20, 30
	for _, limits := range []heirmq.Admission{{PublishRatePerUser: rate}, {PublishRatePerAddress: rate}} {
		broker := mqtttest.Start(t, mqtttest.InMemory, admitting(limits))
		reader := broker.Connect(mqtttest.V5, "reader").Subscribe(0, "#")
		writers := []*mqtttest.Client{broker.Connect(mqtttest.V5, "0", ownLogin("ann")), broker.Connect(mqtttest.V311, "1", ownLogin("ann"))}
		start := time.Now()
		for i := range count {
			writers[i%2].Send(&packets.Publish{Topic: writers[i%2].ID, Payload: fmt.Append(nil, i/2)})
		}
		next := map[string]int{}
		for range count {
			m := reader.Receive()
			if m.Text() != fmt.Sprint(next[m.Topic]) {
				t.Fatalf("got %v after %v", m, next)
			}
			next[m.Topic]++
		}
		if took, least := time.Since(start), (count-rate-1)*time.Second/rate; took < least {
			t.Errorf("%+v: %d messages passed in %s", limits, count, took)
		}
	}
}

func TestBansKickKeepOutAndSurviveARestart(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, behindAProxy, withPasswordFile(t, "ann", "bob"))
	operator := newAPIUser(t, &broker.Endpoints)
	victims := []struct{ ban, id, user, address string }{
		{`{"id":"1","user":"bob"}`, "c1", "bob", "192.0.2.1"},
		{`{"id":"2","client":"c2"}`, "c2", "ann", "192.0.2.1"},
		{`{"id":"3","address":"198.51.100.0/24"}`, "c3", "ann", "198.51.100.7"},
		{`{"id":"4","address":"2001:DB8::1"}`, "c4", "ann", "2001:db8::1"},
	}
	tryAll := func(want byte) (clients []*mqtttest.Client) {
		t.Helper()
		for _, v := range victims {
			clients = append(clients, expectConnack(t, dialFrom(t, broker, v.address), want, v.id, ownLogin(v.user)))
		}
		return clients
	}
	bystander := dialFrom(t, broker, "192.0.2.1").Connect("bystander", ownLogin("ann"))
	for i, client := range tryAll(loginAccepted) {
		client.Ping()
		operator.ban(victims[i].ban)
		client.ExpectDisconnect(0x98)
	}
	bystander.Ping()
	tryAll(loginBanned)
	broker.Restart()
	tryAll(loginBanned)
	for i := range victims {
		operator.do(fmt.Sprint("DELETE bans/", i+1), "")
	}
	broker.Restart()
	tryAll(loginAccepted)
}

func TestABanEnds(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	operator, end := newAPIUser(t, &broker.Endpoints), time.Now().Add(2*time.Second)
	operator.ban(`{"client":"c","until":"` + end.Format(time.RFC3339Nano) + `"}`)
	mqtttest.Eventually(t, "the ban to end", func() bool {
		client := broker.Dial(mqtttest.V5)
		defer client.Close()
		return client.TryConnect("c") == loginAccepted
	})
	if early := time.Until(end); early > 100*time.Millisecond {
		t.Errorf("it ended %s early", early)
	}
	operator.sees("GET bans", "", `{"items":[]}`)
}

func TestAClientThatFlapsIsBanned(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withPasswordFile(t, "ann", "bob"), admitting(heirmq.Admission{FlapCount: 3}))
	operator := newAPIUser(t, &broker.Endpoints)
	for range 3 {
		expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "pump", mqtttest.Login("ann", "guess"))
		broker.Connect(mqtttest.V5, "pump", ownLogin("ann")).Disconnect()
	}
	expectConnack(t, broker.Dial(mqtttest.V5), loginBanned, "pump", ownLogin("ann"))
	broker.Connect(mqtttest.V5, "pump", ownLogin("bob")).Disconnect()
	broker.Connect(mqtttest.V5, "valve", ownLogin("ann"))

	operator.sees("GET bans", "", `{"items":[{"user":"ann","client":"pump","automatic":true}]}`)
	operator.do("DELETE bans/"+readAPI[api.Page[admission.Ban]](operator, "GET bans", "").Items[0].ID, "")
	broker.Connect(mqtttest.V5, "pump", ownLogin("ann"))
}
