package config

import (
	"fmt"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"math"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/allowlist"
	"github.com/heirmq/heirmq/internal/access/tlsconfig"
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
		maxRate  = 1_000_000_000 // one a nanosecond
		anySize  = Size(math.MaxInt64)
		// Every acknowledgement waits for every backup.
		maxBackups = 8
		year       = 365 * 24 * time.Hour
	)
	limits, admission, succession := &c.Limits, &c.Admission, &c.Succession
	return []setting{
		{"listen", "mqtt://127.0.0.1:1883", listeners(&c.Listen), "where clients connect: mqtt, mqtts, ws, wss or unix, or off; repeatable"},
		{"http", "127.0.0.1:8080", httpAddress(&c.HTTP), "address of the operators' HTTP server, or off"},
		{"data", "./heirmq-data", requiredPath(&c.Data), "folder for durable state"},
		{"durability", "sync", choice(&c.Durability, DurabilitySync, DurabilityAsync, DurabilityMemory), "what an acknowledged message survives"},
		{"allow-anonymous", "false", boolean(&c.AllowAnonymous), "let clients connect from beyond loopback with no login"},
		{"admin-token-file", "", optionalPath(&c.AdminTokenFile), "file with the bearer token of the operators' HTTP server"},
		{"metrics-token-file", "", optionalPath(&c.MetricsTokenFile), "file with a bearer token that may only read the metrics"},
		{"http-tls-cert", "", optionalPath(&c.HTTPTLSCert), "PEM certificate chain with which that server speaks HTTPS"},
		{"http-tls-key", "", optionalPath(&c.HTTPTLSKey), "PEM private key of that certificate"},
		{"http-allow-plain-tokens", "false", boolean(&c.HTTPAllowPlainTokens), "let that server take tokens in plain HTTP from other machines"},
		{"node", "", plainText(&c.Node, "NAME"), "name of this broker (default the host's name)"},
		{"sys-interval", "10s", optionalDuration(&c.SysInterval, 10*time.Millisecond, year), "how often to publish the $SYS statistics; 0 for never"},
		{"watch-files", "true", boolean(&c.WatchFiles), "read passwords, ACLs, keys, tokens and certificates again when their files change"},

		{"cluster", "", redisURL(&c.Cluster), "join a cluster through this Redis: redis, rediss, redis+sentinel or redis+cluster"},
		{"cluster-name", "heirmq", identifier(&c.ClusterName), "name that keeps apart the clusters on one Redis"},
		{"group", "default", identifier(&c.Group), "group of nodes that this one belongs to, such as its zone"},
		{"group-redis", "", redisURL(&c.GroupRedis), "Redis on this group's own network (default the cluster's)"},
		{"backup-mode", "global", choice(&c.BackupMode, BackupModeGlobal, BackupModeLocal), "whether other nodes hold copies of this node's sessions"},
		{"backups", "2", count(&c.Backups, 1, maxBackups), "copies of this node's sessions that are wanted on other nodes"},
		{"backup-capacity", "10GiB", size(&c.BackupCapacity, 0, anySize), "room offered for copies of other nodes; 0 for none"},
		{"min-copies", "0", count(&c.MinCopies, 0, maxBackups+1), "copies that an acknowledgement waits for, the node's own included; 0 for 2 wherever that can be"},
		{"expect-nodes", "1", count(&c.ExpectNodes, 1, metadata.MaxNodes), "nodes that must be present for a new cluster to be founded"},
		{"lease", "3s", duration(&c.Lease, 200*time.Millisecond, time.Hour), "time after which a silent node is declared down"},
		{"redis-channels", "", topicFilters(&c.RedisChannels), "filter whose topics are Redis channels too; repeatable"},

		{"web", "off", webAddress(&c.Web.Address), "address of the applications' HTTP server: /publish, /subscribe and /soap"},
		{"web-origins", "", origins(&c.Web.Origins), "site whose pages may use that server; repeatable"},
		{"web-public-url", "", webURL(&c.Web.PublicURL), "where others reach that server"},
		{"web-max-requests", "10000", count(&c.Web.MaxRequests, 1, anyCount), "most requests under way, event streams aside"},
		{"web-max-buffered", "256MiB", size(&c.Web.MaxBuffered, 1, anySize), "bodies of the requests under way, taken together"},
		{"web-timeout", "30s", duration(&c.Web.Timeout, time.Millisecond, year), "time to send a request, or to take a part of an answer"},
		{"web-keep-alive", "15s", duration(&c.Web.KeepAlive, time.Millisecond, year), "silence after which an event stream gets a comment"},
		{"web-allow-urls", "", allowedURLs(&c.Web.AllowURLs, allowlist.Web), "URL that webhooks and SOAP may call, with all below it; repeatable"},
		{"web-call-ca", "", optionalPath(&c.Web.CallCA), "PEM authorities that sign those servers' certificates (default the system's)"},
		{"web-call-timeout", "10s", duration(&c.Web.CallTimeout, time.Millisecond, time.Hour), "time that such a server has to answer"},
		{"web-max-backoff", "30s", duration(&c.Web.MaxBackoff, time.Millisecond, year), "longest wait before a call is tried again"},
		{"web-fail-after", "30s", duration(&c.Web.FailAfter, 0, year), "time after which an endpoint whose calls fail is a failed client"},
		{"soap-max-depth", "64", count(&c.Web.SOAPMaxDepth, 8, 10_000), "most XML elements within each other in a SOAP envelope"},
		{"soap-max-messages", "1000", count(&c.Web.SOAPMaxMessages, 1, 10_000), "most messages in one SOAP Notify"},

		{"connector-allow-urls", "", allowedURLs(&c.ConnectorAllowURLs, allowlist.Connectors), "address that a bridge may reach if it is defined through the API; repeatable"},

		{"tls-cert", "", optionalPath(&c.TLSCert), "PEM certificate chain for mqtts, wss and web"},
		{"tls-key", "", optionalPath(&c.TLSKey), "PEM private key of the certificate"},
		{"tls-client-ca", "", optionalPath(&c.TLSClientCA), "PEM authorities that sign clients' certificates"},
		{"tls-client-optional", "false", boolean(&c.TLSClientOptional), "let a client that shows no certificate log in by another method"},
		{"tls-crl", "", optionalPath(&c.TLSCRL), "those authorities' lists of revoked certificates"},
		{"tls-ciphers", "", textList(&c.TLSCiphers, "CIPHER", tlsconfig.CheckCipher), "cipher suite or OpenSSL cipher string for TLS 1.2, in place of the usual ones; repeatable"},
		{"tls-max-record-size", "16KiB", size(&c.TLSMaxRecordSize, 512, 16*KiB), "longest TLS record that the broker sends, overhead included; 16KiB is no bound"},

		{"accounts", "false", boolean(&c.Accounts), "let in the accounts that the broker keeps, with the rights of their roles"},
		{"password-file", "", optionalPath(&c.PasswordFile), "users and passwords, in Mosquitto's format"},
		{"certificate-login", "false", boolean(&c.CertificateLogin), "take the CN of a client's certificate as its user"},
		{"jwt-key-file", "", optionalPath(&c.JWT.KeyFile), "PEM public keys, or an HMAC secret, that verify a JWT given as the password"},
		{"jwks-url", "", webURL(&c.JWT.JWKSURL), "where to fetch those keys instead"},
		{"jwt-issuer", "", plainText(&c.JWT.Issuer, "TEXT"), "issuer that a JWT must name"},
		{"jwt-audience", "", plainText(&c.JWT.Audience, "TEXT"), "audience that a JWT must name"},
		{"jwt-user-claim", "sub", plainText(&c.JWT.UserClaim, "CLAIM"), "claim that names the user"},
		{"login-hook-url", "", webURL(&c.Hooks.LoginURL), "HTTP service that decides on logins"},
		{"acl-hook-url", "", webURL(&c.Hooks.ACLURL), "HTTP service that decides who may read and write a topic"},
		{"hook-token-file", "", optionalPath(&c.Hooks.TokenFile), "file with a bearer token to send to the hooks"},
		{"hook-timeout", "5s", duration(&c.Hooks.Timeout, time.Millisecond, time.Hour), "time that a hook has to answer"},
		{"hook-cache-ttl", "60s", duration(&c.Hooks.CacheTTL, time.Second, year), "how long a hook's answer is kept"},
		{"acl-file", "", optionalPath(&c.ACLFile), "who may read and write which topics, in Mosquitto's format"},
		{"refuse-unreadable-filters", "false", boolean(&c.RefuseUnreadableFilters), "refuse a subscription under which the ACL file allows nothing"},
		{"sessions-across-users", "false", boolean(&c.SessionsAcrossUsers), "let a user take the session of another"},
		{"trust-user-names", "false", boolean(&c.TrustUserNames), "with no login method, let ACLs go by whatever name a client gives"},
		{"allow-control-characters", "false", boolean(&c.AllowControlCharacters), "accept them in topics, filters, client ids and user names"},

		{"connections-per-user", "0", count(&admission.ConnectionsPerUser, 0, anyCount), "most connections of one user; 0 for no limit"},
		{"connections-per-address", "0", count(&admission.ConnectionsPerAddress, 0, anyCount), "most connections from one address; 0 for no limit"},
		{"connect-rate-per-user", "0", count(&admission.ConnectRatePerUser, 0, maxRate), "connects a second by one user; 0 for no limit"},
		{"connect-rate-per-address", "0", count(&admission.ConnectRatePerAddress, 0, maxRate), "connects a second from one address; 0 for no limit"},
		{"publish-rate-per-user", "0", count(&admission.PublishRatePerUser, 0, maxRate), "messages a second by one user; 0 for no limit"},
		{"publish-rate-per-address", "0", count(&admission.PublishRatePerAddress, 0, maxRate), "messages a second from one address; 0 for no limit"},
		{"flap-count", "0", count(&admission.FlapCount, 0, 1000), "ban a client that connects more often than this within flap-window; 0 for never"},
		{"flap-window", "60s", duration(&admission.FlapWindow, time.Millisecond, year), "time over which flap-count is counted"},
		{"flap-ban", "5m", duration(&admission.FlapBan, time.Millisecond, year), "how long a client that flaps is banned"},

		{"client-tag-keys", "", tagKeys(&c.ClientTagKeys), "tag key that clients may set for themselves; repeatable"},
		{"tags-from", "", tagSources(&c.TagsFrom), "tag to set at login, as KEY=jwt:CLAIM or KEY=cert:FIELD; repeatable"},
		{"share-strategy", "round-robin", strategies(&c.ShareStrategies), "round-robin, least-in-flight, sticky-publisher or sticky-topic, for all shared groups or for one; repeatable"},

		{"log-level", "info", logLevel(&c.LogLevel), "least severe level to log: debug, info, warn or error"},
		{"log-format", "text", choice(&c.LogFormat, LogFormatText, LogFormatJSON), "how to write the log"},

		{"max-memory", "0", optionalSize(&limits.MaxMemory, 64*MiB, anySize), "all that clients can make the broker hold; 0 for 70% of the container's or the machine's memory"},
		{"max-packet-size", "16MiB", size(&limits.MaxPacketSize, 64, 256*MiB), "largest packet accepted"},
		{"max-topic-levels", "128", count(&limits.MaxTopicLevels, 1, math.MaxUint16), "most levels in a topic or filter"},
		{"max-subscriptions", "10000", count(&limits.MaxSubscriptions, 1, anyCount), "most subscriptions of one client"},
		{"connect-timeout", "10s", duration(&limits.ConnectTimeout, time.Millisecond, year), "time that a new connection has to send CONNECT"},
		{"packet-timeout", "60s", duration(&limits.PacketTimeout, time.Millisecond, year), "time that the rest of a packet, or its next 4KiB, has to arrive"},
		{"max-queue-size", "0", size(&limits.MaxQueueSize, 0, anySize), "queue of a session that is persistent or has a successor; 0 leaves the disk as the bound"},
		{"max-deliveries", "5", count(&limits.MaxDeliveries, 0, anyCount), "failed deliveries after which a message becomes a dead letter; 0 for no limit"},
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
		{"max-sequences", "100000", count(&limits.MaxSequences, 1, anyCount), "most open sequences of web publishers"},
		{"max-sequences-per-user", "10000", count(&limits.MaxSequencesPerUser, 1, anyCount), "most open sequences of one user"},
		{"max-held-messages", "1024", count(&limits.MaxHeldMessages, 0, math.MaxUint16), "message numbers that one sequence holds behind a gap"},
		{"max-held-size", "16MiB", size(&limits.MaxHeldSize, 1, 64*MiB), "messages that one sequence holds behind a gap"},
		{"max-held-total-size", "256MiB", size(&limits.MaxHeldTotalSize, 1, anySize), "messages that all sequences hold behind gaps"},
		{"sequence-expiry", "168h", duration(&limits.SequenceExpiry, time.Millisecond, 100*year), "how long a sequence outlives its last request"},
		{"max-endpoints", "10000", count(&limits.MaxEndpoints, 1, anyCount), "most webhooks, SOAP subscriptions and bridges"},

		{"successor-stall", "60s", duration(&succession.SuccessorStall, time.Millisecond, year), "time after which a successor that acknowledges nothing has failed"},
		{"restart-grace", "30s", duration(&succession.RestartGrace, 0, year), "time that a client has to come back after the broker restarts"},
		{"offers-across-users", "false", boolean(&succession.OffersAcrossUsers), "open an offer to the clients of every user"},
	}
}

// setting finds one by its name.
func (c *Config) setting(name string) (_ setting, found bool) {
	for _, s := range c.settings() {
		if s.name == name {
			return s, true
		}
	}
	return setting{}, false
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

func (s setting) assignDefault() {
	texts := []string{s.defaultText}
	if s.value.kind == kindList {
		texts = strings.Fields(s.defaultText)
	}
	if err := s.assign(texts, ""); err != nil {
		panic(fmt.Sprintf("config: the default of %s is invalid: %v", s.name, err))
	}
}
