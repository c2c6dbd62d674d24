package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A plannedHandOver is a worker that an operator has handed over with job 0 in flight, and a
// spare that has job 1 in flight. Jobs 2 and 3 wait. In a cluster they are on different nodes.
type plannedHandOver struct {
	t                     *testing.T
	operator              *apiUser
	worker, spare, writer *mqtttest.Client
	atWorker, atSpare     *mqtttest.Message
	qos                   byte
	published             int
}

var oneAtATime = mqtttest.ReceiveMaximum(1)

func handOverPlanned(t *testing.T, qos byte, operator *apiUser, worker, spare, writer *mqtttest.Client) *plannedHandOver {
	t.Helper()
	p := &plannedHandOver{t: t, operator: operator, worker: worker, spare: spare, writer: writer, qos: qos}
	worker.Subscribe(2, "$heir/successor/spare,second", "jobs")
	spare.Subscribe(2, "$heir/standby?all")
	p.publish(3)
	p.atWorker = worker.ExpectMessage("jobs", "0")
	operator.sees("POST clients/worker/hand-over", "", `{"client":"worker","state":"covered","successor":"spare","held":true}`)
	p.publish(1)
	p.atSpare = spare.ExpectMessage("jobs", "1")
	return p
}

// startPlanned starts a parallel test.
func startPlanned(t *testing.T, qos byte, options ...mqtttest.Option) (*mqtttest.Broker, *plannedHandOver) {
	t.Helper()
	t.Parallel()
	broker := mqtttest.Start(t)
	worker, spare := broker.Connect(v5, "worker", append(options, oneAtATime)...), broker.Connect(v5, "spare", oneAtATime)
	return broker, handOverPlanned(t, qos, newAPIUser(t, &broker.Endpoints), worker, spare, broker.Connect(v5, "writer"))
}

func (p *plannedHandOver) publish(count int) {
	for range count {
		p.writer.Publish("jobs", fmt.Sprint(p.published), p.qos)
		p.published++
	}
}

// take expects jobs that nobody has been sent before.
func (p *plannedHandOver) take(c *mqtttest.Client, jobs ...int) {
	p.t.Helper()
	for _, job := range jobs {
		if m := c.Take("jobs", fmt.Sprint(job)); m.Duplicate || m.User("heir-redelivered") != "" {
			p.t.Errorf("job %d comes as a repeat: %s", job, m)
		}
	}
}

// takeAgain expects a job that somebody else has been sent.
func (p *plannedHandOver) takeAgain(c *mqtttest.Client, job int) {
	p.t.Helper()
	if m := c.Take("jobs", fmt.Sprint(job)); m.User("heir-redelivered") != "true" {
		p.t.Errorf("job %d is not marked as a repeat: %s", job, m)
	}
}

// finish has the spare take all that waits.
func (p *plannedHandOver) finish() {
	p.t.Helper()
	p.spare.Ack(p.atSpare)
	p.take(p.spare, 2, 3)
	p.spare.Settle()
}

// release expects the next job to reach the worker, and nothing more to reach anybody.
func (p *plannedHandOver) release() {
	p.t.Helper()
	p.operator.do("DELETE clients/worker/hand-over", "")
	p.publish(1)
	p.take(p.worker, p.published-1)
	p.worker.ExpectNothing()
	p.spare.ExpectNothing()
}

func TestPlannedHandOverLetsTheWorkerFinishAndGivesTheRestBack(t *testing.T) {
	t.Parallel()
	for qos := byte(1); qos <= 2; qos++ {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			_, p := startPlanned(t, qos)
			u := p.operator
			u.sees("POST clients/worker/hand-over", "", `{"state":"covered","successor":"spare","held":true}`)
			u.sees("GET clients/worker", "", `{"online":true,"persistent":false,"queued":3,"in_flight":1}`)
			u.sees("GET clients/worker/queue", "", `{"items":[{"state":"in_flight"},{"state":"inherited","successor":"spare"},{"state":"queued"},{"state":"queued"}]}`)
			u.sees("GET clients/worker/queue?after=3", "", `{"items":[{"payload":"Mw=="}]}`)
			u.sees("GET successions", "", `{"items":[{"client":"spare","covers":["worker"]},{"client":"worker","state":"covered"}]}`)
			u.explains(`{"from":"writer","topic":"jobs"}`, "worker inherited")
			p.worker.Ack(p.atWorker)
			p.worker.ExpectNothing()

			u.do("DELETE clients/worker/hand-over", "")
			u.refused(http.StatusNotFound, "DELETE clients/worker/hand-over", "", "not handed over")
			p.publish(1)
			p.take(p.worker, 2, 3, 4)
			p.spare.Ack(p.atSpare)
			p.spare.ExpectNothing()
			u.sees("GET clients/worker", "", `{"online":true,"queued":0}`)
		})
	}
}

func TestPlannedHandOversKeepTheOrderOfWhatIsOnItsWay(t *testing.T) {
	const rounds, burst = 10, 20
	_, p := startPlanned(t, 1)
	// during makes a request while the broker is still routing a burst of jobs.
	during := func(status int, method string) {
		for range burst {
			p.writer.Send(&packets.Publish{Topic: "jobs", Payload: fmt.Append(nil, p.published), QoS: 1, PacketID: p.writer.NextID()})
			p.published++
		}
		p.operator.expect(status, method+" clients/worker/hand-over", "")
		for range burst {
			mqtttest.Expect[*packets.Puback](p.writer)
		}
	}
	next := 2
	for range rounds {
		during(http.StatusNoContent, "DELETE")
		p.spare.Ack(p.atSpare)
		p.worker.Ack(p.atWorker)
		p.atWorker = p.worker.ExpectMessage("jobs", fmt.Sprint(next))
		during(http.StatusOK, "POST")
		p.atSpare = p.spare.ExpectMessage("jobs", fmt.Sprint(next+1))
		next += 2
	}
	for p.spare.Ack(p.atSpare); next < p.published; next++ {
		p.take(p.spare, next)
	}
	p.worker.Ack(p.atWorker)
	p.release()
}

func TestPlannedHandOverKeepsTheWorkersPacketIDsAndWill(t *testing.T) {
	broker, p := startPlanned(t, 2, mqtttest.Will("news", "gone", 1))
	reader := broker.Connect(v5, "reader").Subscribe(2, "news")
	report := &packets.Publish{Topic: "news", Payload: []byte("done"), QoS: 2, PacketID: 9}
	p.worker.Send(report)
	mqtttest.Expect[*packets.Pubrec](p.worker)
	reader.Take("news", "done")
	p.finish()

	p.operator.do("DELETE clients/worker/hand-over", "")
	report.Duplicate = true
	p.worker.Send(report)
	mqtttest.Expect[*packets.Pubrec](p.worker)
	p.worker.Ack(p.atWorker)
	reader.ExpectNothing()
	p.operator.sees("POST clients/worker/hand-over", "", `{"state":"covered"}`)
	p.worker.Close()
	reader.Take("news", "gone")
	reader.ExpectNothing()
}

func TestPlannedHandOverFollowsTheWorkersSubscriptions(t *testing.T) {
	_, p := startPlanned(t, 1)
	p.worker.Subscribe(1, "more")
	p.writer.Publish("more", "new", 1)
	p.worker.Unsubscribe("jobs")
	p.writer.Publish("jobs", "unwanted", 1)
	p.worker.Ack(p.atWorker)
	p.spare.Ack(p.atSpare)
	p.take(p.spare, 2, 3)
	p.spare.Take("more", "new")
	p.spare.ExpectNothing()
	p.worker.ExpectNothing()

	p.operator.do("DELETE clients/worker/hand-over", "")
	p.writer.Publish("more", "after", 1)
	p.worker.Take("more", "after")
	p.spare.ExpectNothing()
}

func TestPlannedHandOverGivesTheSuccessorWhatAFailedWorkerLeaves(t *testing.T) {
	broker, p := startPlanned(t, 2)
	p.finish()
	p.worker.Close()
	p.takeAgain(p.spare, 0)
	p.publish(1)
	p.take(p.spare, 4)
	p.operator.sees("GET clients/worker", "", `{"online":false,"ended":true}`)

	p.worker = broker.Connect(v5, "worker").Subscribe(2, "jobs")
	p.publish(1)
	p.take(p.worker, 5)
	p.spare.ExpectNothing()
}

func TestPlannedHandOverOutlastsTheWorkersResumptions(t *testing.T) {
	broker, p := startPlanned(t, 2, mqtttest.Persistent)
	for range 4 {
		p.worker = expectSessionPresent(t, broker.Connect(v5, "worker", mqtttest.Persistent), true)
		if m := p.worker.ExpectMessage("jobs", "0"); m.PacketID != p.atWorker.PacketID || !m.Duplicate {
			t.Errorf("the job in flight comes again as %s", m)
		}
		p.worker.Subscribe(2, "jobs")
	}
	p.worker.Ack(p.atWorker)
	p.finish()
	p.worker.Disconnect()
	p.worker = expectSessionPresent(t, broker.Connect(v5, "worker", mqtttest.Persistent), true)
	p.publish(1)
	p.take(p.spare, 4)
	p.release()
}

func TestPlannedHandOverLeavesTheOldSessionToTheSuccessor(t *testing.T) {
	broker, p := startPlanned(t, 1, mqtttest.Persistent)
	p.finish()
	p.worker = broker.Connect(v5, "worker").Subscribe(1, "jobs")
	p.publish(1)
	p.take(p.worker, 4)
	p.takeAgain(p.spare, 0)
	p.spare.ExpectNothing()
}

func TestPlannedHandOverGoesToTheNextSuccessorAndThenToTheWorker(t *testing.T) {
	broker, p := startPlanned(t, 1)
	second := broker.Connect(v5, "second", oneAtATime).Subscribe(1, "$heir/standby", "jobs")
	p.worker.Ack(p.atWorker)
	p.spare.Close()
	p.takeAgain(second, 1)
	second.ExpectMessage("jobs", "2")
	p.worker.ExpectNothing()

	second.Close()
	p.takeAgain(p.worker, 2)
	p.take(p.worker, 3)
	p.spare = broker.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs")
	p.operator.awaits("GET successions?state=covered", `{"items":[{"client":"worker"}]}`)
	p.publish(1)
	p.take(p.spare, 4)
	p.release()
}

func TestPlannedHandOverEndsWithTheDeclaration(t *testing.T) {
	_, p := startPlanned(t, 1)
	p.worker.Ack(p.atWorker)
	p.worker.Unsubscribe("$heir/successor/spare,second")
	p.take(p.worker, 2, 3)

	p.operator.sees("PUT clients/worker/successors", `{"successors":["spare"]}`, `{"source":"operator"}`)
	p.operator.sees("POST clients/worker/hand-over", "", `{"state":"covered"}`)
	p.publish(1)
	p.operator.do("DELETE clients/worker/successors", "")
	p.take(p.worker, 4)
	p.operator.sees("GET successions", "", `{"items":[{"client":"spare"}]}`)
}

func TestPlannedHandOverCanBePurgedAndEnded(t *testing.T) {
	_, p := startPlanned(t, 1)
	p.operator.sees("DELETE clients/worker/queue", "", `{"purged":2}`)
	p.publish(1)
	p.operator.do("DELETE clients/worker", "")
	p.worker.ExpectDisconnect(packets.DisconnectAdministrativeAction)
	p.spare.Ack(p.atSpare)
	p.spare.ExpectNothing()
	p.operator.sees("GET successions", "", `{"items":[{"client":"spare"}]}`)
}

func TestPlannedHandOverOfAnEventStream(t *testing.T) {
	broker, web := startWeb(t)
	const query = "filter=jobs&filter=$heir/successor/spare&client=desk"
	stream := web.Subscribe(query)
	spare := broker.Connect(v5, "spare").Subscribe(1, "$heir/standby?all")
	u, route, writer := newAPIUser(t, &broker.Endpoints), webClientRoute("desk")+"/hand-over", broker.Connect(v5, "writer")
	u.sees("POST "+route, "", `{"state":"covered"}`)
	writer.Publish("jobs", "during", 1)
	spare.Take("jobs", "during")
	u.do("DELETE "+route, "")
	writer.Publish("jobs", "after", 1)
	stream.Take("jobs", "after")
	spare.ExpectNothing()
}

func TestPlannedHandOverOfAWebhook(t *testing.T) {
	in := newInbox(t)
	broker, _ := startWeb(t, calling(in.URL))
	u, client := newAPIUser(t, &broker.Endpoints), webClientRoute("hook/main")
	u.sees("PUT webhooks/main", in.hook("$heir/successor/spare", "jobs"), `{"state":"ok"}`)
	u.awaits("GET "+client, `{"online":true}`)
	writer := broker.Connect(v5, "writer")
	spare := broker.Connect(v5, "spare").Subscribe(1, "$heir/standby?for=$web%2Fhook%2Fmain", "jobs")
	u.sees("POST "+client+"/hand-over", "", `{"state":"covered"}`)
	writer.Publish("jobs", "during", 1)
	spare.Take("jobs", "during")
	spare.Settle()
	u.do("DELETE "+client+"/hand-over", "")
	writer.Publish("jobs", "after", 1)
	in.take("after")
	spare.ExpectNothing()
}
