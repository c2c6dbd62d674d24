package e2e

import (
	"net/http"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTagEditsApplyToConnectedClients(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		w1, w2, sensor := s.client("w1").Subscribe(1, byRegion), s.client("w2").Subscribe(1, byRegion), s.client("n1")
		reaches := func(workers ...*mqtttest.Client) {
			t.Helper()
			sensor.Publish("sensors/n1", "n1", 1)
			for _, worker := range workers {
				worker.Take("sensors/n1", "n1")
			}
			w1.ExpectNothing()
			w2.ExpectNothing()
		}
		reaches()
		s.editTags(twoRegions)
		reaches(w1)
		s.editTags(swapWorkers)
		reaches(w2)
		callAPI(t, &s.Endpoints, http.MethodPut, "clients/n1/tags", `{"region":["north","south"]}`)
		reaches(w1, w2)
		s.editTags(`{"w2":null}`)
		reaches(w1)
		callAPI(t, &s.Endpoints, http.MethodPost, "tags/move", `{"key":"region","values":["south"],"from":"w1","to":"w2"}`)
		reaches(w2)
		callAPI(t, &s.Endpoints, http.MethodDelete, "clients/n1/tags", "")
		reaches()
		callAPI(t, &s.Endpoints, http.MethodPut, "clients/n1/tags", `{"region":["south"]}`)
		reaches(w2)
	}, mqtttest.InMemory)
}

func TestABadTagBatchChangesNothing(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(twoRegions)
	for _, bad := range []string{
		`"z":{"line":["9..1"]}}`, `"z":{"a/b":["x"]}}`, `"z":{"k":[""]}}`, `"":{"k":["x"]}}`, `"w1":null}`, `"z":["x"]}`, `"z":{"k":["x"]}`,
	} {
		if status, answer := s.Request(http.MethodPost, "/api/v1/tags", `{"w1":{"region":["south"]},`+bad); status != http.StatusBadRequest {
			t.Errorf("%s: %d %s", bad, status, answer)
		}
		s.expectTags("w1", `{"region":["north"]}`)
	}
}

func TestQueuedMessagesStayWhenTagsMove(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"plain": byRegion, "shared": sharedRegion} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				s.editTags(twoRegions)
				s.client("w1", mqtttest.Persistent).Subscribe(1, filter).Disconnect()
				w2 := s.client("w2").Subscribe(1, filter)
				s.readings("n1")
				s.editTags(swapWorkers)
				s.readings("s1", "n1")
				takeReadings(t, w2, "n1")
				takeReadings(t, s.back("w1"), "n1", "s1")
			})
		})
	}
}

func TestTagsOutliveSessions(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		s.client("w1", mqtttest.Persistent).Subscribe(1, "$heir/tags/line").Disconnect()
		callAPI(t, &s.Endpoints, http.MethodDelete, "clients/w1", "")
		s.lose(s.client("n1"))
		s.expectTags("w1", `{"region":["north"]}`)

		w1 := s.client("w1").Subscribe(1, byRegion, "sensors/s1") // the keys went with the session
		s.readings("n1", "s1")
		takeReadings(t, w1, "n1", "s1")
	})
}

func TestTagsAndEveryWayToOptInSurviveAKill(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	broker := &server.Endpoints
	callAPI(t, broker, http.MethodPost, "tags", twoRegions)
	ways := map[string]func(*mqtttest.Client){
		"filter":    func(c *mqtttest.Client) { c.Subscribe(1, byRegion) },
		"shared":    func(c *mqtttest.Client) { c.Subscribe(1, sharedRegion) },
		"subscribe": func(c *mqtttest.Client) { subscribeWithKeys(c, "region", "sensors/#") },
		"client":    func(c *mqtttest.Client) { c.Subscribe(1, "$heir/tags/region", "sensors/#") },
		"operator": func(c *mqtttest.Client) {
			c.Subscribe(1, "sensors/#")
			callAPI(t, broker, http.MethodPut, "clients/operator/tag-keys", `["region"]`)
		},
	}
	for id, optIn := range ways {
		optIn(server.Connect(mqtttest.V5, id, mqtttest.Persistent))
		callAPI(t, broker, http.MethodPut, "clients/"+id+"/tags", `{"region":["north","removed"]}`)
	}
	server.Connect(mqtttest.V5, "n1").Retain("state/n1", "kept", 1)
	server.Connect(mqtttest.V5, "s1").Retain("state/s1", "kept", 1)
	callAPI(t, broker, http.MethodPost, "tags", `{"gone":{"region":["removed"]}}`)
	callAPI(t, broker, http.MethodPost, "tags", `{"gone":null,"w2":{"region":["north"]},"w1":{"region":["south"]}}`)

	server.Restart()
	sendReadings(broker, mqtttest.V311, "s1", "gone", "n1")
	for id := range ways {
		takeReadings(t, server.Connect(mqtttest.V5, id, mqtttest.Persistent), "n1")
	}
	for worker, topic := range map[string]string{"w1": "state/s1", "w2": "state/n1"} {
		c := server.Connect(mqtttest.V311, worker).Subscribe(1, "$tag/region/state/#")
		c.Take(topic, "kept")
		c.ExpectNothing()
	}
}
