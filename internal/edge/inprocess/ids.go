package inprocess

import "strings"

// The ids of these sessions have prefixes that MQTT clients cannot take.
const (
	// StreamPrefix starts those of all web clients. An event stream's own id follows it directly.
	StreamPrefix = "$web/"
	// HookPrefix is for webhooks, and SOAPPrefix for SOAP subscriptions.
	HookPrefix = StreamPrefix + "hook/"
	SOAPPrefix = StreamPrefix + "soap/"
	// PublisherPrefix and a user's name make the publisher of all that the user
	// posts. It has tags, bans and traces, but no session.
	PublisherPrefix = StreamPrefix + "user/"
	// SequencePrefix is for the sequences of web publishers.
	SequencePrefix = StreamPrefix + "sequence/"
	// BridgePrefix is for bridges.
	BridgePrefix = "$bridge/"
)

// OperatorsOwn reports whether a client id is that of a connector which an operator defines. No ACL
// and no ban applies to one.
func OperatorsOwn(clientID string) bool {
	return strings.HasPrefix(clientID, HookPrefix) || isBridge(clientID)
}

func isBridge(clientID string) bool { return strings.HasPrefix(clientID, BridgePrefix) }

// Reserves keeps MQTT clients from these ids.
func (*Sessions) Reserves(clientID string) bool {
	return strings.HasPrefix(clientID, StreamPrefix) || isBridge(clientID)
}

// Trusts exempts the operators' own from the ACLs.
func (*Sessions) Trusts(clientID string) bool { return OperatorsOwn(clientID) }
