// Package credentials reads what a connector's definition names: its password, and its
// certificates and key. No error holds a secret.
package credentials

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/access/certfile"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/textfile"
)

// Password reads the login's file, if it has one. The end of its line is no part of the password.
func Password(login definition.Login) (string, error) {
	if login.PasswordFile == "" {
		return login.Password, nil
	}
	text, err := textfile.Read(login.PasswordFile, math.MaxUint16)
	if err != nil {
		return "", fmt.Errorf("password-file: %w", err)
	}
	password := strings.Trim(text, "\r\n")
	if password == "" || strings.ContainsAny(password, "\r\n") {
		return "", fmt.Errorf("password-file: %s must hold the password alone, on one line", login.PasswordFile)
	}
	return password, nil
}

// TLS returns the settings of a client. Its ServerName is empty unless the definition gives one.
func TLS(given definition.TLS) (*tls.Config, error) {
	config := &tls.Config{ServerName: given.ServerName, MinVersion: tls.VersionTLS12}
	if given.MinVersion == "1.3" {
		config.MinVersion = tls.VersionTLS13
	}
	if given.ALPN != "" {
		config.NextProtos = []string{given.ALPN}
	}
	if given.CA+given.CAPEM != "" {
		authorities, err := certfile.Source{Path: cmp.Or(given.CA, "tls-ca-pem"), Text: given.CAPEM}.Authorities(certfile.ForServers)
		if err != nil {
			return nil, fmt.Errorf("tls-ca: %w", err)
		}
		config.RootCAs = authorities.Pool()
	}
	if given.Cert+given.CertPEM != "" {
		key := certfile.Source{Path: cmp.Or(given.Key, "tls-key-pem"), Text: given.KeyPEM}
		pair, err := certfile.Source{Path: cmp.Or(given.Cert, "tls-cert-pem"), Text: given.CertPEM}.KeyPair(key)
		if err != nil {
			return nil, fmt.Errorf("tls-cert: %w", err)
		}
		// Left to choose, Go sends no certificate unless the server has named its issuer.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair.Certificate, nil }
	}
	if given.AnyName {
		config.InsecureSkipVerify, config.VerifyConnection = true, verifyChain(config.RootCAs)
	}
	return config, nil
}

// verifyChain makes all of the usual checks but that of the name.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		between := certfile.Authorities{Certificates: state.PeerCertificates[1:]}.Pool()
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: between})
		return err
	}
}
