package heirmq

import (
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"

	"github.com/heirmq/heirmq/internal/access/allowlist"
	"github.com/heirmq/heirmq/internal/access/certfile"
	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/lobby"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/soapweb"
	"github.com/heirmq/heirmq/internal/edge/transport"
	"github.com/heirmq/heirmq/internal/edge/web"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

func (b *Broker) serveWeb(cfg Config) error {
	if cfg.Web.Address == HTTPOff {
		return nil
	}
	address, secure := cfg.WebListener()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve applications on %s (--web chooses another address): %w", address, err)
	}
	listener = lobby.Listen(listener, b.memory)
	if b.webURL = "http://" + listener.Addr().String(); secure {
		b.webURL, listener = "https://"+listener.Addr().String(), transport.NewTLSListener(listener, b.currentTLS(0))
	}
	b.web = web.New(web.Options{Sessions: b.webSessions, Settings: func() *web.Settings { return &b.loaded.Load().web }, Log: b.log})
	b.web.Mount(soapweb.Path, b.soap.Handler(b.web.Login))
	b.web.Serve(listener)
	b.log.Info("serving applications", "url", b.webURL)
	return nil
}

func (b *Broker) webSessions() *websession.Sessions { return b.engine.Load().web }

// WebURL returns the base URL of the applications' HTTP server; empty if it is off.
func (b *Broker) WebURL() string { return b.webURL }

func (b *Broker) soapSettings() *soapweb.Settings {
	l := b.loaded.Load()
	cfg := &l.config.Web
	return &soapweb.Settings{
		Limits: soap.Limits{Depth: cfg.SOAPMaxDepth, Messages: cfg.SOAPMaxMessages}, PublicURL: cfg.PublicURL, Client: l.calls.Client,
	}
}

// forWeb needs the policy to be loaded.
func (l *loaded) forWeb() web.Settings {
	cfg := &l.config
	machine, _ := os.Hostname() // one with no name is still reached by its address
	settings := web.Settings{
		MachineName: machine, ChecksLogins: l.policy.ChecksLogins(), Replaced: l.replaced,
		Loopback: cfg.WebLoopback(), Timeout: cfg.Web.Timeout, KeepAlive: cfg.Web.KeepAlive,
		MaxConnections: int64(cfg.Limits.MaxConnections) + int64(cfg.Web.MaxRequests), MaxRequests: int64(cfg.Web.MaxRequests),
		MaxBodyBytes: int64(min(l.limits().MaxPacketSize, cfg.Web.MaxBuffered)), MaxBufferedBytes: int64(cfg.Web.MaxBuffered),
	}
	for _, text := range cfg.Web.Origins {
		origin, _ := config.Origin(text)
		settings.Origins = append(settings.Origins, origin)
	}
	if public, err := url.Parse(cfg.Web.PublicURL); err == nil {
		settings.PublicHost = public.Hostname()
	}
	return settings
}

func forCalls(cfg *Web, log *slog.Logger) (httpcall.Settings, error) {
	allowed, err := allowlist.Web.Parse(cfg.AllowURLs)
	var roots *x509.CertPool
	if err == nil && cfg.CallCA != "" {
		var authorities certfile.Authorities
		authorities, err = tlsconfig.LoadAuthorities(cfg.CallCA, certfile.ForServers, log)
		roots = authorities.Pool()
	}
	return httpcall.Settings{Client: httpcall.NewClient(allowed, roots, cfg.CallTimeout), MaxBackoff: cfg.MaxBackoff}, err
}

// checkWebTLS refuses a reload after which the settings would not describe the
// listener, and so could pass a plain one as guarded by certificates.
func checkWebTLS(was, cfg *Config) error {
	_, wasSecure := was.WebListener()
	if _, secure := cfg.WebListener(); secure != wasSecure && was.Web.Address != HTTPOff {
		return errors.New("setting or removing tls-cert changes web between HTTP and HTTPS, which needs a restart")
	}
	return nil
}
