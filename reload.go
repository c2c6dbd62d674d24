package heirmq

import (
	"crypto/tls"
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/transport"
)

// loaded is a Config with the files that it names read in. Either all of it
// loads or none, which is why a bad reload changes nothing.
type loaded struct {
	config Config
	policy *auth.Policy
	tls    *tls.Config // nil without a certificate
}

func load(cfg Config, log *slog.Logger) (l *loaded, err error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	l = &loaded{config: cfg}
	if cfg.TLSCert != "" {
		if l.tls, err = transport.LoadTLS(cfg.TLSCert, cfg.TLSKey, cfg.TLSClientCA); err != nil {
			return nil, err
		}
	}
	if l.policy, err = auth.Load(auth.Settings{AllowAnonymous: cfg.AllowAnonymous}, log); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *loaded) forBroker() broker.Settings {
	return broker.Settings{Limits: l.config.Limits, Succession: l.config.Succession, Policy: l.policy}
}

// Reload applies new limits, and reads the passwords, ACLs and certificates
// again. If anything is wrong, it changes nothing. Listen, HTTP, Data and
// Durability keep the values that they started with.
func (b *Broker) Reload(cfg Config) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return ErrClosed
	}
	old := b.loaded.Load()
	was := &old.config
	fixed := slices.Equal(cfg.Listen, was.Listen) && cfg.HTTP == was.HTTP && cfg.Data == was.Data && cfg.Durability == was.Durability
	cfg.Listen, cfg.HTTP, cfg.Data, cfg.Durability = was.Listen, was.HTTP, was.Data, was.Durability

	settings, err := load(cfg, b.log)
	if err != nil {
		return err
	}
	b.loaded.Store(settings)
	b.core().Reload(settings.forBroker())
	old.policy.Close()
	if !fixed {
		b.log.Warn("a change to listen, http, data or durability needs a restart")
	}
	return nil
}
