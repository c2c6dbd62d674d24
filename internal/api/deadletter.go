package api

import "time"

// A DeadLetter is a message that was parked, out of the way of those behind it.
type DeadLetter struct {
	// Client is the one that it was queued for.
	Client string `json:"client"`
	Message
	// Cause is what went wrong with its last delivery.
	Cause    string    `json:"cause"`
	ParkedAt time.Time `json:"parked_at"`
}

// A Choice names some of a client's dead letters by their ids. A request for all of them has none.
type Choice struct {
	Messages []string `json:"messages"`
}

// MaxChosen bounds Choice.Messages.
const MaxChosen = 10_000

// Retried counts the dead letters that were queued again.
type Retried struct {
	Retried int `json:"retried"`
}

// Removed counts the messages that were discarded.
type Removed struct {
	Removed int `json:"removed"`
}

// A DeliveryLimit is an operator's max-deliveries for one client.
type DeliveryLimit struct {
	// MaxDeliveries is zero for no limit. It is a pointer so that a request cannot leave it out.
	MaxDeliveries *int `json:"max_deliveries"`
}
