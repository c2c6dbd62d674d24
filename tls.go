package heirmq

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/edge/transport"
)

// expiryNotice is that of the alert in packaging/alerts.yaml too. Let's Encrypt's
// clients renew 30 days ahead, so by then a renewal has failed.
const expiryNotice = 21 * 24 * time.Hour

// loadTLS returns nil for a broker with no certificate.
func loadTLS(cfg *Config, log *slog.Logger) (*tlsconfig.Server, error) {
	if cfg.TLSCert == "" {
		return nil, nil
	}
	return tlsconfig.Load(tlsconfig.Settings{
		CertFile: cfg.TLSCert, KeyFile: cfg.TLSKey, ClientCAFile: cfg.TLSClientCA, CRLFile: cfg.TLSCRL, Ciphers: cfg.TLSCiphers,
	}, log)
}

// currentTLS follows reloads.
func (b *Broker) currentTLS() transport.TLS {
	return transport.TLS{
		Config:        &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return b.loaded.Load().tls.Config(), nil }},
		MaxRecordSize: func() int { return int(b.loaded.Load().config.TLSMaxRecordSize) },
	}
}

// checkCertificate refuses a certificate that has expired or is not valid yet, unless it
// is in use already: keeping that one gains nothing, and a reload must still be able to
// take rights away. A start does not ask, since the other listeners would work, and so
// would devices that have no clock.
func (l *loaded) checkCertificate(inUse *tlsconfig.Server) error {
	if l.tls == nil {
		return nil
	}
	if err := l.tls.Lapsed(time.Now(), inUse); err != nil {
		return fmt.Errorf("%s: %w", l.config.TLSCert, err)
	}
	return nil
}

// logExpiry tells of what has run out, or soon will.
func (l *loaded) logExpiry(log *slog.Logger) {
	lapsed := l.checkCertificate(nil)
	if lapsed != nil {
		log.Error("clients that check dates will refuse tls-cert; renew it and reload", "cause", lapsed)
	}
	for _, e := range l.expiries() {
		log := log.With("subject", e.Subject, "expiry", e.Time.Format(time.RFC3339))
		switch left := time.Until(e.Time); {
		case e.Setting == "tls-crl":
			// Lists are often good for only a week.
			if left < 0 {
				log.Warn("a list in tls-crl is past its next update; it still holds, but lacks what has been revoked since")
			}
		case e.Setting == "tls-cert" && lapsed != nil:
		case left < 0:
			log.Error("an authority in tls-client-ca has expired, so its clients are refused")
		case left < expiryNotice:
			log.Warn("a certificate in " + e.Setting + " expires soon")
		}
	}
}

func (l *loaded) expiries() []tlsconfig.Expiry {
	if l.tls == nil {
		return nil
	}
	return l.tls.Expiries()
}

// watchExpiry logs at once, and then daily until the broker stops.
func (b *Broker) watchExpiry() {
	b.loaded.Load().logExpiry(b.log)
	b.running.Go(func() {
		for {
			select {
			case <-b.stop:
				return
			case <-time.After(24 * time.Hour):
				b.loaded.Load().logExpiry(b.log)
			}
		}
	})
}
