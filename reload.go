package heirmq

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/connector/bridge"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/web"
	"github.com/heirmq/heirmq/internal/filewatch"
	"github.com/heirmq/heirmq/internal/operate/admin"
)

// loaded is a Config with the files that it names read in. Either all of it
// loads or none, which is why a bad reload changes nothing.
type loaded struct {
	config Config
	policy *auth.Policy
	// entrances are the global settings, and then each listener's.
	entrances []entrance
	// replaced is closed once a reload has put other settings in force.
	replaced chan struct{}
	access   admin.Access
	https    *tlsconfig.Server // nil if the operators' server speaks plain HTTP
	node     string
	web      web.Settings
	calls    httpcall.Settings
	bridges  bridge.Settings

	// files is how they were just before they were read, and stale is set while they have changed and cannot be loaded.
	files   filewatch.State
	stale   atomic.Bool
	digests agreement.Files
}

// load takes valid settings.
func (b *Broker) load(cfg Config) (l *loaded, err error) {
	// The caller may go on to change its Config, for a reload.
	cfg.Listen, cfg.ClientTagKeys = slices.Clone(cfg.Listen), slices.Clone(cfg.ClientTagKeys)
	cfg.RedisChannels, cfg.TLSCiphers = slices.Clone(cfg.RedisChannels), slices.Clone(cfg.TLSCiphers)
	cfg.Web.Origins, cfg.Web.AllowURLs = slices.Clone(cfg.Web.Origins), slices.Clone(cfg.Web.AllowURLs)
	cfg.TagsFrom, cfg.ShareStrategies = maps.Clone(cfg.TagsFrom), maps.Clone(cfg.ShareStrategies)
	cfg.Bridges, cfg.ConnectorAllowURLs = definition.CloneAll(cfg.Bridges), slices.Clone(cfg.ConnectorAllowURLs)
	l = &loaded{config: cfg, replaced: make(chan struct{})}
	if l.entrances, err = loadEntrances(&cfg, b.log); err != nil {
		return nil, err
	}
	if l.https, err = loadHTTPS(&cfg, b.log); err != nil {
		return nil, err
	}
	if l.access, err = loadAccess(&cfg); err != nil {
		return nil, err
	}
	if old := b.loaded.Load(); old != nil {
		l.node = old.node // the host may have been renamed
	} else if l.node = cfg.Node; l.node == "" {
		if l.node, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("set node, since the host has no name: %w", err)
		}
	}
	if l.calls, err = forCalls(&cfg.Web, b.log); err != nil {
		return nil, err
	}
	if l.bridges, err = forBridges(&cfg); err != nil {
		return nil, err
	}
	if l.policy, err = auth.Load(b.forAuth(l), b.log); err != nil {
		return nil, err
	}
	l.web = l.forWeb()
	return l, nil
}

func (b *Broker) authOf(e *entrance) auth.Settings {
	cfg := &e.Config
	settings := auth.Settings{
		Accounts: cfg.Accounts, PasswordFile: cfg.PasswordFile, ACLFile: cfg.ACLFile,
		AllowAnonymous: cfg.AllowAnonymous, CertificateLogin: cfg.CertificateLogin, TrustUserNames: cfg.TrustUserNames,
		RefuseUnreadable: cfg.RefuseUnreadableFilters, SessionsAcrossUsers: cfg.SessionsAcrossUsers,

		JWTKeyFile: cfg.JWT.KeyFile, JWKSURL: cfg.JWT.JWKSURL,
		JWTIssuer: cfg.JWT.Issuer, JWTAudience: cfg.JWT.Audience, JWTUserClaim: cfg.JWT.UserClaim,
		KeysChanged: b.recheckLogins,

		LoginHookURL: cfg.Hooks.LoginURL, ACLHookURL: cfg.Hooks.ACLURL, HookTokenFile: cfg.Hooks.TokenFile,
		HookTimeout: cfg.Hooks.Timeout, HookCacheTTL: cfg.Hooks.CacheTTL,
	}
	if e.tls != nil {
		settings.VerifyClient = e.tls.VerifyClient
	}
	return settings
}

func (b *Broker) recheckLogins() {
	if e := b.engine.Load(); e != nil {
		e.broker.RecheckLogins()
	}
}

func (l *loaded) maxMemory() memory.Limit { return memory.LimitOf(int64(l.config.Limits.MaxMemory)) }

func (l *loaded) limits() Limits {
	return l.config.Limits.Within(Size(l.maxMemory()), Size(l.maxMemory().LargestPacket(l.config.Cluster != "")))
}

func (l *loaded) forBroker(version string) rules.Settings {
	cfg := &l.config
	strategies := make(map[string]routing.Strategy, len(cfg.ShareStrategies))
	for group, strategy := range cfg.ShareStrategies {
		strategies[group] = routing.Strategy(strategy)
	}
	return rules.Settings{
		Group: l.config.Group, Address: advertised(l.config.Listeners()),
		Node: l.node, Version: version, SysInterval: cfg.SysInterval,
		Limits: l.limits(), Admission: cfg.Admission, Succession: cfg.Succession,
		Policy:                 l.policy,
		AllowControlCharacters: cfg.AllowControlCharacters,
		ClientTagKeys:          cfg.ClientTagKeys, TagsFrom: cfg.TagsFrom, Strategies: strategies,
	}
}

// read is load for settings that are to be put in force.
func (b *Broker) read(cfg Config) (*loaded, error) {
	files := filewatch.Look(cfg.Files()...)
	l, err := b.load(cfg)
	if err == nil {
		l.files, l.digests = files, l.digestFiles()
	}
	return l, err
}

// Reload applies new settings, and reads the passwords, ACLs, keys, tokens and
// certificates again. If anything is wrong, it changes nothing. Clients whose logins
// no longer hold are disconnected. The listeners' places, though not their options, and HTTP,
// Web.Address, Data, Durability, Node and the cluster's settings keep the values that they started with.
func (b *Broker) Reload(cfg Config) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reload(cfg, nil)
}

// reload needs mu. Once the files have been read, veto may call it off, unless that is nil.
func (b *Broker) reload(cfg Config, veto func(*loaded) error) error {
	if b.closed {
		return ErrClosed
	}
	old := b.loaded.Load()
	was := &old.config
	listen, samePlaces, err := cfg.KeepPlaces(was)
	if err != nil {
		return err
	}
	fixed := samePlaces && cfg.HTTP == was.HTTP && cfg.Web.Address == was.Web.Address &&
		cfg.Data == was.Data && cfg.Durability == was.Durability && cfg.Node == was.Node &&
		cfg.Cluster == was.Cluster && cfg.ClusterName == was.ClusterName && cfg.Group == was.Group &&
		cfg.Lease == was.Lease && slices.Equal(cfg.RedisChannels, was.RedisChannels) && cfg.GroupRedis == was.GroupRedis &&
		cfg.BackupMode == was.BackupMode && cfg.Backups == was.Backups && cfg.BackupCapacity == was.BackupCapacity &&
		cfg.MinCopies == was.MinCopies && cfg.ExpectNodes == was.ExpectNodes
	cfg.Listen, cfg.HTTP, cfg.Data, cfg.Durability, cfg.Node = listen, was.HTTP, was.Data, was.Durability, was.Node
	cfg.Cluster, cfg.ClusterName, cfg.Group, cfg.Lease, cfg.RedisChannels = was.Cluster, was.ClusterName, was.Group, was.Lease, was.RedisChannels
	cfg.GroupRedis, cfg.BackupMode, cfg.Backups, cfg.BackupCapacity = was.GroupRedis, was.BackupMode, was.Backups, was.BackupCapacity
	cfg.Web.Address, cfg.MinCopies, cfg.ExpectNodes = was.Web.Address, was.MinCopies, was.ExpectNodes
	if err := cmp.Or(cfg.ValidateReload(was), checkWebTLS(was, &cfg)); err != nil {
		return err
	}

	settings, err := b.read(cfg)
	if err != nil {
		return err
	}
	if err = cmp.Or(settings.checkCertificates(old), settings.checkHTTPS(old), b.bridges().CheckFile(cfg.Bridges, true)); err == nil && veto != nil {
		err = veto(settings)
	}
	if err != nil {
		settings.policy.Close()
		return err
	}
	settings.logExpiry(b.log)
	if err := b.keepAdminToken(settings); err != nil {
		settings.policy.Close()
		return err
	}
	settings.watchAdminToken()
	b.engine.Load().peering.ChangeAccess(settings.digests, func() {
		b.loaded.Store(settings)
		close(old.replaced)
		b.memory.SetLimit(settings.maxMemory())
		b.core().Reload(settings.forBroker(b.version))
		b.engine.Load().replicas.reload()
	})
	old.policy.Close()
	old.calls.Client.Close()
	if !fixed {
		b.log.Warn("a change to listen, http, web, data, durability, node or a cluster setting needs a restart")
	}
	if err := cfg.Validate(); err != nil {
		b.log.Error("a listener lets nobody in, and the broker would not start with these settings", "cause", err)
	}
	b.applyBridges(b.engine.Load().node)
	settings.settle()
	return nil
}

func (l *loaded) settle() {
	ctx, cancel := context.WithTimeout(context.Background(), settleTime)
	defer cancel()
	l.policy.Settle(ctx)
}

// settleTime is how long a start or a reload waits for the JWKS and the login hook, so that it has
// had its whole effect when it returns. If they take longer, the rest follows by itself.
const settleTime = time.Second
