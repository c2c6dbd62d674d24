package demo

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/eclipse/paho.golang/paho"
)

const (
	workerID        = "worker"
	spareID         = "spare"
	standbyFilter   = "$heir/standby"
	successorFilter = "$heir/successor/" + spareID
	jobsFilter      = "jobs/#"
	jobsTopic       = "jobs/demo"
)

// connect opens an ordinary MQTT 5 connection. A job is acknowledged once
// handle has returned.
func connect(ctx context.Context, address, id string, handle func(handled)) (*paho.Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	client := paho.NewClient(paho.ClientConfig{
		Conn: conn,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			job, properties := handled{at: time.Now()}, received.Packet.Properties
			job.number, _ = strconv.Atoi(string(received.Packet.Payload))
			job.marked = properties != nil && properties.User.Get("heir-redelivered") == "true"
			handle(job)
			return true, nil
		}},
	})
	if _, err := client.Connect(ctx, &paho.Connect{ClientID: id, CleanStart: true, KeepAlive: 30}); err != nil {
		return nil, fmt.Errorf("the %s cannot connect: %w", id, err)
	}
	return client, nil
}

func subscribe(ctx context.Context, address, id, heirFilter string, handle func(handled)) (*paho.Client, error) {
	client, err := connect(ctx, address, id, handle)
	if err != nil {
		return nil, err
	}
	filters := []paho.SubscribeOptions{{Topic: heirFilter, QoS: 1}, {Topic: jobsFilter, QoS: 1}}
	if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: filters}); err != nil {
		disconnect(client)
		return nil, fmt.Errorf("the %s cannot subscribe: %w", id, err)
	}
	return client, nil
}

func disconnect(client *paho.Client) { _ = client.Disconnect(&paho.Disconnect{}) }
