package heirmq

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/edge/transport"
)

// expiryNotice is that of the alert in packaging/alerts.yaml too. Let's Encrypt's
// clients renew 30 days ahead, so by then a renewal has failed.
const expiryNotice = 21 * 24 * time.Hour

// loadEntrances reads each set of TLS files once.
func loadEntrances(cfg *Config, log *slog.Logger) (all []entrance, err error) {
	for _, effective := range cfg.Effective() {
		e := entrance{Effective: effective}
		settings := e.forTLS()
		if same := slices.IndexFunc(all, func(other entrance) bool { return reflect.DeepEqual(other.forTLS(), settings) }); same >= 0 {
			e.tls = all[same].tls
		} else if settings.CertFile != "" {
			if e.tls, err = tlsconfig.Load(settings, log); err != nil {
				return nil, e.Blame(err)
			}
		}
		all = append(all, e)
	}
	return all, nil
}

func (e *entrance) forTLS() tlsconfig.Settings {
	cfg := &e.Config
	return tlsconfig.Settings{
		CertFile: cfg.TLSCert, KeyFile: cfg.TLSKey, Ciphers: cfg.TLSCiphers,
		ClientCAFile: cfg.TLSClientCA, ClientOptional: cfg.TLSClientOptional, CRLFile: cfg.TLSCRL,
	}
}

// currentTLS follows reloads of one of the entrances. Each call gives keys of its own for
// session tickets, so a ticket from one listener is of no use on another.
func (b *Broker) currentTLS(index int) transport.TLS {
	current := func() *entrance { return &b.loaded.Load().entrances[index] }
	return transport.TLS{
		Config:        &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current().tls.Config(), nil }},
		MaxRecordSize: func() int { return int(current().Config.TLSMaxRecordSize) },
	}
}

// checkCertificates refuses a certificate that has expired or is not valid yet, unless it
// is in use already: keeping that one gains nothing, and a reload must still be able to
// take rights away. A start does not ask, since the other listeners would work, and so
// would devices that have no clock.
func (l *loaded) checkCertificates(running *loaded) error {
	for i, e := range l.entrances {
		var inUse *tlsconfig.Server
		if running != nil {
			inUse = running.entrances[i].tls
		}
		if err := e.checkCertificate(inUse); err != nil {
			return err
		}
	}
	return nil
}

func (e *entrance) checkCertificate(inUse *tlsconfig.Server) error {
	if e.tls == nil {
		return nil
	}
	if err := e.tls.Lapsed(time.Now(), inUse); err != nil {
		return fmt.Errorf("%s: %w", e.Config.TLSCert, err)
	}
	return nil
}

// logExpiry tells of what has run out, or soon will, once for each file.
func (l *loaded) logExpiry(log *slog.Logger) {
	l.logHTTPSExpiry(log)
	told := map[[2]string]bool{}
	for _, e := range l.entrances {
		files := map[string]string{"tls-cert": e.Config.TLSCert, "tls-client-ca": e.Config.TLSClientCA, "tls-crl": e.Config.TLSCRL}
		for _, expiry := range e.expiries() {
			if file := [2]string{expiry.Setting, files[expiry.Setting]}; !told[file] {
				told[file] = true
				e.logExpiry(expiry, log.With("file", files[expiry.Setting]))
			}
		}
	}
}

func (e *entrance) logExpiry(expiry tlsconfig.Expiry, log *slog.Logger) {
	if lapsed := e.checkCertificate(nil); lapsed != nil && expiry.Setting == "tls-cert" {
		log.Error("clients that check dates will refuse tls-cert; renew it and reload", "cause", lapsed)
		return
	}
	log = log.With("subject", expiry.Subject, "expiry", expiry.Time.Format(time.RFC3339))
	switch left := time.Until(expiry.Time); {
	case expiry.Setting == "tls-crl":
		// Lists are often good for only a week.
		if left < 0 {
			log.Warn("a list in tls-crl is past its next update; it still holds, but lacks what has been revoked since")
		}
	case left < 0:
		log.Error("an authority in tls-client-ca has expired, so its clients are refused")
	case left < expiryNotice:
		log.Warn("a certificate in " + expiry.Setting + " expires soon")
	}
}

func (e *entrance) expiries() []tlsconfig.Expiry {
	if e.tls == nil {
		return nil
	}
	return e.tls.Expiries()
}

// expiries has the earliest of each setting, among all listeners.
func (l *loaded) expiries() (all []tlsconfig.Expiry) {
	for _, e := range l.entrances {
		all = append(all, e.expiries()...)
	}
	slices.SortFunc(all, func(a, b tlsconfig.Expiry) int {
		return cmp.Or(cmp.Compare(a.Setting, b.Setting), a.Time.Compare(b.Time))
	})
	return slices.CompactFunc(all, func(a, b tlsconfig.Expiry) bool { return a.Setting == b.Setting })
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
