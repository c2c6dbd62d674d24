//go:build linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/heirmq/heirmq/bench/internal/load"
)

// over has a built-in broker listen with a transport. A peer's config must do that itself.
func (b broker) over(transport load.Transport) broker {
	var listen []string
	var config string
	switch transport {
	case load.TCP:
		return b
	case load.TLS:
		listen, config = []string{"mqtts://127.0.0.1:{port}", "--tls-cert", "{cert}", "--tls-key", "{key}"}, "certfile {cert}\nkeyfile {key}\n"
	case load.WebSocket:
		// Mosquitto 2.0.11 does not start unless it also has a plain listener.
		listen, config = []string{"ws://127.0.0.1:{port}/mqtt"}, "protocol websockets\nsocket_domain ipv4\nlistener {http-port} 127.0.0.1\n"
	}
	switch b.kind {
	case kindHeirMQ, kindCluster:
		at := slices.Index(b.command, heirmqListener)
		b.command = slices.Concat(b.command[:at], listen, b.command[at+1:])
	case kindMosquitto:
		b.config += config
	case kindPeer, kindPeerCluster:
	}
	return b
}

func (t *trial) certPath() string { return filepath.Join(t.folder, "cert.pem") }

func (t *trial) keyPath() string { return filepath.Join(t.folder, "key.pem") }

// makeCertificate writes a self-signed one for 127.0.0.1, and has the clients trust it.
func (t *trial) makeCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "bench"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
	}
	certificate, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	t.clients.Roots = x509.NewCertPool()
	t.clients.Roots.AppendCertsFromPEM(public)
	return errors.Join(os.WriteFile(t.certPath(), public, 0o600),
		os.WriteFile(t.keyPath(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}
