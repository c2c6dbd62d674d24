package heirmq

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

// Config holds every setting; docs/configuration.md describes them. Start from
// [DefaultConfig].
type Config = config.Config

// The types of Config's fields.
type (
	// Limits bounds what clients can make the broker hold.
	Limits = config.Limits
	// Admission limits each user and each address.
	Admission = admission.Limits
	// Succession tunes hand-overs from a failed client to its successor.
	Succession = config.Succession
	// JWT says which tokens are accepted as passwords.
	JWT = config.JWT
	// Hooks are HTTP services that decide on logins and rights.
	Hooks = config.Hooks
	// Web holds the settings of messaging over HTTP.
	Web = config.Web
	// Size is a number of bytes.
	Size = config.Size
	// Durability says what an acknowledged message survives.
	Durability = config.Durability
	// BackupMode says where a cluster keeps a node's sessions.
	BackupMode = config.BackupMode
	// Overflow says what happens when a session's queue is full.
	Overflow = config.Overflow
	// Strategy says which member of a shared group gets a message.
	Strategy = config.Strategy

	// A Bridge connects this broker to another; docs/bridges.md describes its fields.
	Bridge = definition.Bridge
	// A BridgeTopic is one filter of a bridge.
	BridgeTopic = definition.Topic
	// BridgeDirection is the way that its messages go.
	BridgeDirection = definition.Direction
	// BridgeProtocol is the version of MQTT that a bridge speaks.
	BridgeProtocol = definition.Protocol
	// BridgeNotifications says on which brokers a bridge publishes its state.
	BridgeNotifications = definition.Notifications
	// ConnectorLogin is how a bridge says who it is.
	ConnectorLogin = definition.Login
	// ConnectorTLS is how a bridge knows the other side, and shows a certificate.
	ConnectorTLS = definition.TLS
	// Duration is a [time.Duration] in a bridge's definition.
	Duration = limits.Duration
)

// The values of those fields.
const (
	DurabilitySync   = config.DurabilitySync
	DurabilityAsync  = config.DurabilityAsync
	DurabilityMemory = config.DurabilityMemory

	BackupModeGlobal = config.BackupModeGlobal
	BackupModeLocal  = config.BackupModeLocal

	HTTPOff   = config.HTTPOff
	ListenOff = config.ListenOff

	OverflowDropOldest = config.OverflowDropOldest
	OverflowReject     = config.OverflowReject

	StrategyRoundRobin      = config.StrategyRoundRobin
	StrategyLeastInFlight   = config.StrategyLeastInFlight
	StrategyStickyPublisher = config.StrategyStickyPublisher
	StrategyStickyTopic     = config.StrategyStickyTopic

	BridgeOut  = definition.Out
	BridgeIn   = definition.In
	BridgeBoth = definition.Both

	BridgeMQTT5   = definition.MQTT5
	BridgeMQTT311 = definition.MQTT311
	BridgeMQTT31  = definition.MQTT31

	BridgeNotifyBoth  = definition.NotifyBoth
	BridgeNotifyLocal = definition.NotifyLocal
	BridgeNotifyOff   = definition.NotifyOff

	KiB = config.KiB
	MiB = config.MiB
	GiB = config.GiB
)

// DefaultConfig returns the settings of "heirmq serve" with no flags.
func DefaultConfig() Config { return config.Default() }

// Check reports what would keep a broker from using cfg. It reads every file that cfg
// names and fetches its JWKS, but opens no listener and no data folder. What is doubtful
// and no error, such as a JWKS that does not answer, goes to the log of [WithLogger].
func Check(cfg Config, options ...Option) error {
	b := &Broker{log: slog.New(slog.DiscardHandler)}
	for _, option := range options {
		option(b)
	}
	if err := cfg.Validate(); err != nil {
		return err
	}
	settings, err := b.load(cfg)
	if err == nil {
		settings.policy.Settle(context.Background())
		settings.policy.Close()
		if err = cmp.Or(settings.checkCertificates(nil), settings.checkHTTPS(nil)); err == nil {
			settings.logExpiry(b.log)
		}
	}
	return err
}
