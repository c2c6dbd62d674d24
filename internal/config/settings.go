package config

import (
	"math"
	"strings"
	"time"
)

// A setting ties one name to one field of a Config.
type setting struct {
	name        string
	defaultText string
	value       value
	help        string
}

// settings is the table of every setting, bound to c's fields. A new setting
// needs a field, a line here and a row in docs/configuration.md.
func (c *Config) settings() []setting {
	const (
		anyCount = math.MaxInt32
		anySize  = Size(math.MaxInt64)
		year     = 365 * 24 * time.Hour
	)
	limits, succession := &c.Limits, &c.Succession
	return []setting{
		{"listen", "mqtt://127.0.0.1:1883", listeners(&c.Listen), "where clients connect: mqtt, mqtts, ws, wss or unix; repeatable"},
		{"http", "127.0.0.1:8080", httpAddress(&c.HTTP), "address of the operators' HTTP server, or off"},
		{"data", "./heirmq-data", requiredPath(&c.Data), "folder for durable state"},
		{"durability", "sync", choice(&c.Durability, DurabilitySync, DurabilityAsync, DurabilityMemory), "what an acknowledged message survives"},
		{"allow-anonymous", "false", boolean(&c.AllowAnonymous), "let clients connect from beyond loopback with no login"},

		{"tls-cert", "", optionalPath(&c.TLSCert), "PEM certificate chain for mqtts and wss"},
		{"tls-key", "", optionalPath(&c.TLSKey), "PEM private key of the certificate"},
		{"tls-client-ca", "", optionalPath(&c.TLSClientCA), "PEM authorities that sign clients' certificates"},

		{"log-level", "info", logLevel(&c.LogLevel), "least severe level to log: debug, info, warn or error"},
		{"log-format", "text", choice(&c.LogFormat, LogFormatText, LogFormatJSON), "how to write the log"},

		{"max-packet-size", "16MiB", size(&limits.MaxPacketSize, 64, 256*MiB), "largest packet accepted"},
		{"max-topic-levels", "128", count(&limits.MaxTopicLevels, 1, math.MaxUint16), "most levels in a topic or filter"},
		{"max-subscriptions", "10000", count(&limits.MaxSubscriptions, 1, anyCount), "most subscriptions of one client"},
		{"connect-timeout", "10s", duration(&limits.ConnectTimeout, time.Millisecond, year), "time that a new connection has to send CONNECT"},
		{"max-queue-size", "1GiB", size(&limits.MaxQueueSize, 1, anySize), "queue of a session that is persistent or has a successor"},
		{"max-clean-queue-size", "64MiB", size(&limits.MaxCleanQueueSize, 1, anySize), "in-memory queue of any other session"},
		{"overflow", "drop-oldest", choice(&limits.Overflow, OverflowDropOldest, OverflowReject), "what happens when a queue is full"},
		{"max-unsent-qos0", "16MiB", size(&limits.MaxUnsentQoS0, 1, anySize), "QoS 0 messages waiting for one slow client"},
		{"receive-maximum", "1024", count(&limits.ReceiveMaximum, 1, math.MaxUint16), "unacknowledged messages that one client may send"},
		{"max-in-flight", "1024", count(&limits.MaxInFlight, 1, math.MaxUint16), "unacknowledged messages sent to one client"},
		{"max-topic-aliases", "64", count(&limits.MaxTopicAliases, 0, math.MaxUint16), "topic aliases of one connection, in each direction"},
		{"max-keep-alive", "0", seconds(&limits.MaxKeepAlive, math.MaxUint16*time.Second), "longest keep-alive of an MQTT 5 client; 0 leaves it to the client"},
		{"max-session-expiry", "0", seconds(&limits.MaxSessionExpiry, math.MaxUint32*time.Second), "longest that a session outlives its connection; 0 leaves it to the client"},
		{"max-connections", "1000000", count(&limits.MaxConnections, 1, anyCount), "most open connections"},
		{"max-sessions", "2000000", count(&limits.MaxSessions, 1, anyCount), "most sessions, online or not"},
		{"max-retained", "10000000", count(&limits.MaxRetained, 1, anyCount), "most topics with a retained message"},

		{"successor-stall", "60s", duration(&succession.SuccessorStall, time.Millisecond, year), "time after which a successor that acknowledges nothing has failed"},
		{"restart-grace", "30s", duration(&succession.RestartGrace, 0, year), "time that a client has to come back after the broker restarts"},
		{"offers-across-users", "false", boolean(&succession.OffersAcrossUsers), "open an offer to the clients of every user"},
	}
}

// assign replaces the field's value and checks its range. Only a list has
// other than one text. Relative paths are joined to folder, if it is given.
func (s setting) assign(texts []string, folder string) error {
	trimmed := make([]string, len(texts))
	for i, text := range texts {
		trimmed[i] = strings.TrimSpace(text)
	}
	if err := s.value.set(trimmed, folder); err != nil {
		return err
	}
	return s.value.check()
}
