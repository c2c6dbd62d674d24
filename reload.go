package heirmq

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/heirmq/heirmq/internal/admin"
	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/courier"
	"github.com/heirmq/heirmq/internal/textfile"
	"github.com/heirmq/heirmq/internal/tlsconfig"
	"github.com/heirmq/heirmq/internal/web"
)

// loaded is a Config with the files that it names read in. Either all of it
// loads or none, which is why a bad reload changes nothing.
type loaded struct {
	config Config
	policy *auth.Policy
	tls    *tlsconfig.Server // nil without a certificate
	// replaced is closed once a reload has put other settings in force.
	replaced chan struct{}
	access   admin.Access
	node     string
	web      web.Settings
	courier  courier.Settings
}

func load(cfg Config, log *slog.Logger) (l *loaded, err error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	// The caller may go on to change its Config, for a reload.
	cfg.Listen, cfg.ClientTagKeys = slices.Clone(cfg.Listen), slices.Clone(cfg.ClientTagKeys)
	cfg.RedisChannels, cfg.TLSCiphers = slices.Clone(cfg.RedisChannels), slices.Clone(cfg.TLSCiphers)
	cfg.Web.Origins, cfg.Web.AllowURLs = slices.Clone(cfg.Web.Origins), slices.Clone(cfg.Web.AllowURLs)
	cfg.TagsFrom, cfg.ShareStrategies = maps.Clone(cfg.TagsFrom), maps.Clone(cfg.ShareStrategies)
	l = &loaded{config: cfg, replaced: make(chan struct{})}
	l.access.Replaced = l.replaced
	if l.tls, err = loadTLS(&cfg, log); err != nil {
		return nil, err
	}
	if cfg.AdminTokenFile != "" {
		if l.access.Token, err = textfile.ReadToken(cfg.AdminTokenFile); err != nil {
			return nil, err
		}
	}
	if l.node = cfg.Node; l.node == "" {
		if l.node, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("set node, since the host has no name: %w", err)
		}
	}
	if l.courier, err = forCourier(&cfg.Web, log); err != nil {
		return nil, err
	}
	if l.policy, err = auth.Load(forAuth(&cfg), log); err != nil {
		return nil, err
	}
	l.web = l.forWeb()
	return l, nil
}

func forAuth(cfg *Config) auth.Settings {
	return auth.Settings{
		PasswordFile: cfg.PasswordFile, ACLFile: cfg.ACLFile,
		AllowAnonymous: cfg.AllowAnonymous, CertificateLogin: cfg.CertificateLogin,

		JWTKeyFile: cfg.JWT.KeyFile, JWKSURL: cfg.JWT.JWKSURL,
		JWTIssuer: cfg.JWT.Issuer, JWTAudience: cfg.JWT.Audience, JWTUserClaim: cfg.JWT.UserClaim,

		LoginHookURL: cfg.Hooks.LoginURL, ACLHookURL: cfg.Hooks.ACLURL, HookTokenFile: cfg.Hooks.TokenFile,
		HookTimeout: cfg.Hooks.Timeout, HookCacheTTL: cfg.Hooks.CacheTTL,
	}
}

func (l *loaded) forBroker(version string) broker.Settings {
	cfg := &l.config
	strategies := make(map[string]broker.Strategy, len(cfg.ShareStrategies))
	for group, strategy := range cfg.ShareStrategies {
		strategies[group] = broker.Strategy(strategy)
	}
	return broker.Settings{
		Group: l.config.Group, Address: advertised(l.config.Listen),
		Node: l.node, Version: version, SysInterval: cfg.SysInterval,
		Limits: cfg.Limits, Admission: cfg.Admission, Succession: cfg.Succession,
		Policy: l.policy, RefuseUnreadable: cfg.RefuseUnreadableFilters, SessionsAcrossUsers: cfg.SessionsAcrossUsers,
		ClientTagKeys: cfg.ClientTagKeys, TagsFrom: cfg.TagsFrom, Strategies: strategies, Cluster: l.forCluster(),
	}
}

// Reload applies new settings, and reads the passwords, ACLs, keys, tokens and
// certificates again. If anything is wrong, it changes nothing. Listen, HTTP,
// Web.Address, Data, Durability, Node and the cluster's settings keep the values that they started with.
func (b *Broker) Reload(cfg Config) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return ErrClosed
	}
	old := b.loaded.Load()
	was := &old.config
	fixed := slices.Equal(cfg.Listen, was.Listen) && cfg.HTTP == was.HTTP && cfg.Web.Address == was.Web.Address &&
		cfg.Data == was.Data && cfg.Durability == was.Durability && cfg.Node == was.Node &&
		cfg.Cluster == was.Cluster && cfg.ClusterName == was.ClusterName && cfg.Group == was.Group &&
		cfg.Lease == was.Lease && slices.Equal(cfg.RedisChannels, was.RedisChannels) && cfg.GroupRedis == was.GroupRedis &&
		cfg.BackupMode == was.BackupMode && cfg.Backups == was.Backups && cfg.BackupCapacity == was.BackupCapacity
	cfg.Listen, cfg.HTTP, cfg.Data, cfg.Durability, cfg.Node = was.Listen, was.HTTP, was.Data, was.Durability, was.Node
	cfg.Cluster, cfg.ClusterName, cfg.Group, cfg.Lease, cfg.RedisChannels = was.Cluster, was.ClusterName, was.Group, was.Lease, was.RedisChannels
	cfg.GroupRedis, cfg.BackupMode, cfg.Backups, cfg.BackupCapacity = was.GroupRedis, was.BackupMode, was.Backups, was.BackupCapacity
	cfg.Web.Address = was.Web.Address
	if err := checkWebTLS(was, &cfg); err != nil {
		return err
	}

	settings, err := load(cfg, b.log)
	if err != nil {
		return err
	}
	if err := settings.checkCertificate(old.tls); err != nil {
		settings.policy.Close()
		return err
	}
	settings.logExpiry(b.log)
	settings.node = old.node // the host may have been renamed
	if err := b.keepAdminToken(settings); err != nil {
		settings.policy.Close()
		return err
	}
	b.loaded.Store(settings)
	close(old.replaced)
	b.core().Reload(settings.forBroker(b.version))
	b.engine.Load().custodian.reload()
	old.policy.Close()
	old.courier.Client.Close()
	if !fixed {
		b.log.Warn("a change to listen, http, web, data, durability, node or a cluster setting needs a restart")
	}
	return nil
}
