package heirmq

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
)

// loadHTTPS returns nil if the operators' server has no certificate. That is one of its own, since
// operators reach it under other names than clients do, and tls-client-ca is not for them.
func loadHTTPS(cfg *Config, log *slog.Logger) (*tlsconfig.Server, error) {
	if cfg.HTTPTLSCert == "" {
		return nil, nil
	}
	return tlsconfig.Load(tlsconfig.Settings{CertFile: cfg.HTTPTLSCert, KeyFile: cfg.HTTPTLSKey}, log)
}

// currentHTTPS follows reloads.
func (b *Broker) currentHTTPS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return b.loaded.Load().https.Config(), nil }}
}

// checkHTTPS refuses a certificate that has lapsed and is not in use yet, and a change
// that the listener cannot follow. running is nil for settings that replace none.
func (l *loaded) checkHTTPS(running *loaded) error {
	var inUse *tlsconfig.Server
	if running != nil {
		if inUse = running.https; (inUse == nil) != (l.https == nil) && l.config.HTTP != HTTPOff {
			return errors.New("setting or removing http-tls-cert changes http between HTTP and HTTPS, which needs a restart")
		}
	}
	if l.https == nil {
		return nil
	}
	if err := l.https.Lapsed(time.Now(), inUse); err != nil {
		return fmt.Errorf("%s: %w", l.config.HTTPTLSCert, err)
	}
	return nil
}

func (l *loaded) httpsExpiries() []tlsconfig.Expiry {
	if l.https == nil {
		return nil
	}
	expiries := l.https.Expiries() // of which there is one
	expiries[0].Setting = "http-tls-cert"
	return expiries
}

func (l *loaded) logHTTPSExpiry(log *slog.Logger) {
	for _, e := range l.httpsExpiries() {
		if lapsed := l.checkHTTPS(nil); lapsed != nil {
			log.Error("clients that check dates will refuse http-tls-cert; renew it and reload", "cause", lapsed)
		} else if time.Until(e.Time) < expiryNotice {
			log.Warn("a certificate in http-tls-cert expires soon", "subject", e.Subject, "expiry", e.Time.Format(time.RFC3339))
		}
	}
}
