// Command failover is a worker, or the spare that takes over its jobs when it
// dies. Both are ordinary Paho clients; they differ in one filter.
//
//	go run ./examples/failover spare
//	go run ./examples/failover worker
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"

	"github.com/eclipse/paho.golang/paho"
)

const jobs = "jobs/#"

func main() {
	address := flag.String("broker", "127.0.0.1:1883", "the broker's `host:port`")
	flag.Parse()

	switch role := flag.Arg(0); role {
	case "worker":
		// If I fail, or acknowledge nothing for 30 s, my jobs go to "spare".
		log.Fatal(run(*address, role, "$heir/successor/spare?stall=30s"))
	case "spare":
		// Send me only the jobs that I inherit.
		log.Fatal(run(*address, role, "$heir/standby"))
	default:
		log.Fatal("usage: failover [-broker host:port] worker|spare")
	}
}

// run handles jobs until the connection is lost.
func run(address, clientID, heirFilter string) error {
	// The route is added before Connect. A resumed session delivers at once, and
	// Paho acknowledges and drops a message for which it has no route yet.
	router := paho.NewStandardRouter()
	router.RegisterHandler(jobs, handle)

	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	client := paho.NewClient(paho.ClientConfig{
		Conn: conn,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			router.Route(received.Packet.Packet())
			return true, nil
		}},
	})

	ctx := context.Background()
	if _, err := client.Connect(ctx, &paho.Connect{
		ClientID: clientID,
		// A machine that vanishes without closing its socket is noticed within
		// one and a half times this many seconds.
		KeepAlive:  5,
		Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
	}); err != nil {
		return err
	}
	// Both filters go in one packet, so the spare is never an ordinary subscriber.
	if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{
		{Topic: heirFilter, QoS: 1},
		{Topic: jobs, QoS: 1},
	}}); err != nil {
		return err
	}
	fmt.Println(clientID, "is ready")

	<-client.Done()
	return errors.New("lost the connection to the broker")
}

// handle does one job. Paho acknowledges it when handle returns, so a job that
// a crash cuts short goes to the successor.
func handle(job *paho.Publish) {
	report := fmt.Sprintf("handled %q", job.Payload)
	if owner := job.Properties.User.Get("heir-for"); owner != "" {
		report += fmt.Sprintf(" for %q", owner)
	}
	if job.Properties.User.Get("heir-redelivered") == "true" {
		report += ", which may have been begun already"
	}
	fmt.Println(report)
}
