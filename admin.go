package heirmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/connector/webhook"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/operate/admin"
	"github.com/heirmq/heirmq/internal/store"
)

func (b *Broker) serveHTTP(cfg Config) error {
	if cfg.HTTP == HTTPOff {
		return nil
	}
	// The store has locked the folder by now, and nothing reads the token yet.
	if err := b.keepAdminToken(b.loaded.Load()); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.HTTP)
	if err != nil {
		return fmt.Errorf("cannot serve HTTP on %s (--http chooses another address, or off): %w", cfg.HTTP, err)
	}
	b.httpAddress = listener.Addr().String()
	scheme := "http://"
	if cfg.HTTPTLSCert != "" {
		scheme, listener = "https://", tls.NewListener(listener, b.currentHTTPS())
	}
	b.admin = admin.Serve(listener, admin.Options{
		Broker:   func() admin.Broker { return b.engine.Load().operations },
		Status:   func() api.Status { return b.engine.Load().operations.NodeStatus() },
		Backup:   b.backup,
		Dial:     b.Dial,
		Access:   func() *admin.Access { return &b.loaded.Load().access },
		Webhooks: webhook.Webhooks{Sessions: func() *inprocess.Sessions { return b.webSessions().Sessions }, Settings: b.callSettings},
		Bridges:  func() admin.Bridges { return b.bridges() },
		Expiries: func() []tlsconfig.Expiry {
			settings := b.loaded.Load()
			return append(settings.expiries(), settings.httpsExpiries()...)
		},
		Version: b.version,
		Log:     b.log,

		Node:                   b.loaded.Load().node,
		AuditFile:              auditFile(&cfg),
		StaleFiles:             func() bool { return b.loaded.Load().stale.Load() },
		AllowControlCharacters: func() bool { return b.loaded.Load().config.AllowControlCharacters },
	})
	b.log.Info("serving HTTP", "url", scheme+b.httpAddress)
	return nil
}

// auditFile is empty for a broker that has not locked its data folder, and keeps nothing.
func auditFile(cfg *Config) string {
	if cfg.Durability == DurabilityMemory {
		return ""
	}
	return filepath.Join(cfg.Data, store.AuditName)
}

// HTTPAddress returns the host:port of the operators' HTTP server; empty if it is off.
func (b *Broker) HTTPAddress() string { return b.httpAddress }

func (b *Broker) backup(ctx context.Context, to io.Writer) error {
	e := b.engine.Load()
	if e.store == nil {
		return &api.Error{Kind: api.ErrConflict, Cause: "with durability memory there is no store to back up"}
	}
	if e.retired() {
		return errors.New("this node has been drained, and has nothing to back up")
	}
	if e.archiver != nil {
		return e.archiver.Write(ctx, to)
	}
	err := e.store.Backup(to)
	if errors.Is(err, store.ErrBackupRunning) {
		return &api.Error{Kind: api.ErrConflict, Cause: err.Error()}
	}
	return err
}
