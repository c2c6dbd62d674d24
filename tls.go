package heirmq

import (
	"crypto/tls"

	"github.com/heirmq/heirmq/internal/tlsconfig"
)

// loadTLS returns nil for a broker with no certificate.
func loadTLS(cfg *Config) (*tlsconfig.Server, error) {
	if cfg.TLSCert == "" {
		return nil, nil
	}
	return tlsconfig.Load(tlsconfig.Settings{CertFile: cfg.TLSCert, KeyFile: cfg.TLSKey, ClientCAFile: cfg.TLSClientCA})
}

// currentTLS follows reloads.
func (b *Broker) currentTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return b.loaded.Load().tls.Config(), nil }}
}
