// Package config holds the broker's settings and reads them from flags, the
// environment and a TOML file. A setting has one name in all three, declared
// in settings.go.
package config

import (
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

// Config is everything that an operator can set. Start from [Default]: the
// zero value is not valid.
type Config struct {
	// Listen holds the URLs on which clients connect; see [ParseListener].
	// An embedded broker may have none, and [ListenOff] alone means none too.
	Listen []string
	// HTTP is the host:port of the operators' HTTP server, or [HTTPOff].
	HTTP string
	// Web holds the settings of messaging over HTTP.
	Web Web
	// Data is the folder for durable state.
	Data string
	// Durability says what an acknowledged message survives.
	Durability Durability
	// AllowAnonymous lets clients connect from beyond loopback with no login.
	AllowAnonymous bool
	// AdminTokenFile holds the bearer token of the operators' HTTP server.
	AdminTokenFile string
	// MetricsTokenFile holds one that may only read the metrics.
	MetricsTokenFile string
	// HTTPTLSCert and HTTPTLSKey are the PEM files with which that server speaks HTTPS.
	HTTPTLSCert, HTTPTLSKey string
	// HTTPAllowPlainTokens lets it take tokens in plain HTTP from other machines.
	HTTPAllowPlainTokens bool
	// Node is the broker's name. If it is empty, the host's name is used.
	Node string
	// SysInterval is how often the $SYS statistics are published; zero for never.
	SysInterval time.Duration
	// WatchFiles has the files that these settings name read again when they change.
	WatchFiles bool

	// Cluster is the URL of the Redis through which this broker joins others,
	// or empty for a standalone broker. It may hold a password: never print it.
	Cluster string
	// ClusterName keeps apart the clusters that share one Redis.
	ClusterName string
	// Group names the nodes that are near each other, such as a zone's.
	Group string
	// GroupRedis is the URL of a Redis on the group's own network, or empty to
	// use Cluster. It may hold a password: never print it.
	GroupRedis string
	// BackupMode says whether other nodes hold copies of this node's sessions.
	BackupMode BackupMode
	// Backups is how many such copies are wanted.
	Backups int
	// BackupCapacity is the room offered for copies of other nodes; zero for none.
	BackupCapacity Size
	// MinCopies is how many copies an acknowledgement waits for, the node's own included. Zero
	// means 2, or 1 in local mode and where no other node that holds data can be expected.
	MinCopies int
	// ExpectNodes is how many nodes must be present for a new cluster to be founded.
	ExpectNodes int
	// Lease is how long a node may be silent before it is declared down.
	Lease time.Duration
	// RedisChannels are the MQTT filters whose topics are Redis channels too.
	RedisChannels []string

	// Bridges connect this broker to others. They may hold passwords and keys: print only
	// what [definition.Bridge.Public] gives.
	Bridges []definition.Bridge
	// ConnectorAllowURLs are the addresses that a bridge may reach if it is defined through the API.
	ConnectorAllowURLs []string

	// TLSCert is the PEM file with the certificate chain of secure listeners.
	TLSCert string
	// TLSKey is the PEM file with the private key of TLSCert.
	TLSKey string
	// TLSClientCA is the PEM file with the authorities that sign clients'
	// certificates. If it is empty, clients are not asked for one.
	TLSClientCA string
	// TLSClientOptional lets in a client that shows no certificate, if it logs in otherwise.
	TLSClientOptional bool
	// TLSCRL is the file with those authorities' lists of revoked certificates.
	TLSCRL string
	// TLSCiphers are the cipher suites offered in TLS 1.2. If there are none, Go's are.
	TLSCiphers []string
	// TLSMaxRecordSize is the longest TLS record that the broker sends, overhead included. 16 KiB leaves full records.
	TLSMaxRecordSize Size

	// Accounts lets in the users that the broker keeps, with the rights of their roles.
	Accounts bool
	// PasswordFile holds users and their passwords, in Mosquitto's format.
	PasswordFile string
	// CertificateLogin makes the CN of a client's certificate its user.
	CertificateLogin bool
	// JWT lets clients give a signed token as their password.
	JWT JWT
	// Hooks are HTTP services that decide on logins and rights.
	Hooks Hooks
	// ACLFile says who may read and write which topics, in Mosquitto's format.
	ACLFile string
	// RefuseUnreadableFilters refuses a subscription under which ACLFile lets
	// the client read nothing.
	RefuseUnreadableFilters bool
	// SessionsAcrossUsers lets a user take the session of another.
	SessionsAcrossUsers bool
	// TrustUserNames lets ACLs go by the name that a client gives, where no login method proves it.
	TrustUserNames bool
	// AllowControlCharacters accepts them in topics, filters, client ids and user names.
	AllowControlCharacters bool
	// Admission limits each user and each address.
	Admission admission.Limits

	// ClientTagKeys are the tag keys that clients may set for themselves.
	ClientTagKeys []string
	// TagsFrom maps a tag key to its source at login: "jwt:CLAIM" or "cert:FIELD".
	TagsFrom map[string]string
	// ShareStrategies maps a shared group's name to how its messages are spread.
	// The empty name stands for all other groups.
	ShareStrategies map[string]Strategy

	// LogLevel is the least severe level that the heirmq command logs.
	LogLevel slog.Level
	// LogFormat is how the heirmq command writes its log.
	LogFormat LogFormat

	// Limits bounds what clients can make the broker hold.
	Limits Limits
	// Succession tunes hand-overs from a failed client to its successor.
	Succession Succession
}

// JWT says which tokens are accepted. Its keys come from KeyFile or from JWKSURL.
type JWT struct {
	// KeyFile holds PEM public keys or certificates, or an HMAC secret.
	KeyFile string
	// JWKSURL serves a JSON Web Key Set.
	JWKSURL string
	// Issuer and Audience are what a token must name, unless they are empty.
	Issuer, Audience string
	// UserClaim is the claim that names the user.
	UserClaim string
}

// Hooks are HTTP services that decide on logins and rights.
type Hooks struct {
	// LoginURL and ACLURL are each empty for no such hook.
	LoginURL, ACLURL string
	// TokenFile holds a bearer token that goes with each request.
	TokenFile string
	// Timeout bounds one request.
	Timeout time.Duration
	// CacheTTL is how long an answer is kept.
	CacheTTL time.Duration
}

// HTTPOff is the value of [Config.HTTP] that turns the HTTP server off.
const HTTPOff = "off"

// Durability says what an acknowledged message survives.
type Durability string

const (
	// DurabilitySync syncs to disk before the acknowledgement.
	DurabilitySync Durability = "sync"
	// DurabilityAsync survives a killed broker, but not a power cut.
	DurabilityAsync Durability = "async"
	// DurabilityMemory keeps nothing on disk.
	DurabilityMemory Durability = "memory"
)

// BackupMode says where a cluster keeps a node's sessions.
type BackupMode string

const (
	// BackupModeGlobal keeps copies on other nodes, one of which takes over.
	BackupModeGlobal BackupMode = "global"
	// BackupModeLocal keeps them on the node's own disk only.
	BackupModeLocal BackupMode = "local"
)

// The types of the settings that the core reads.
type (
	// Limits bounds what clients can make the broker hold.
	Limits = limits.Limits
	// Succession tunes hand-overs from a failed client to its successor.
	Succession = limits.Succession
	// Overflow says what happens when a session's queue is full.
	Overflow = limits.Overflow
	// Size is a number of bytes.
	Size = limits.Size
)

// Their values.
const (
	OverflowDropOldest = limits.OverflowDropOldest
	OverflowReject     = limits.OverflowReject

	KiB = limits.KiB
	MiB = limits.MiB
	GiB = limits.GiB
)

// A Strategy says which member of a shared group gets a message.
type Strategy string

const (
	// StrategyRoundRobin takes the members in turn.
	StrategyRoundRobin Strategy = "round-robin"
	// StrategyLeastInFlight takes the member with the fewest unacknowledged messages.
	StrategyLeastInFlight Strategy = "least-in-flight"
	// StrategyStickyPublisher keeps each publisher with one member.
	StrategyStickyPublisher Strategy = "sticky-publisher"
	// StrategyStickyTopic keeps each topic with one member.
	StrategyStickyTopic Strategy = "sticky-topic"
)

// LogFormat is how log records are written.
type LogFormat string

const (
	// LogFormatText writes key=value pairs.
	LogFormatText LogFormat = "text"
	// LogFormatJSON writes one JSON object a line.
	LogFormatJSON LogFormat = "json"
)

// Default returns the settings of a broker that was given none.
func Default() Config {
	var c Config
	for _, s := range c.settings() {
		s.assignDefault()
	}
	return c
}
