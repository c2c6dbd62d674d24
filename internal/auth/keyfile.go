package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq/internal/textfile"
)

// The least that RFC 7518 allows.
const (
	minSecretBytes = 32
	minRSABits     = 2048
)

// fileKeys verify JWTs, with only the algorithms of their own kind.
type fileKeys struct {
	keys       jwt.VerificationKeySet
	algorithms []string
}

func (k *fileKeys) lookup(*jwt.Token) (any, error) { return k.keys, nil }

func readKeyFile(path string) (*fileKeys, error) {
	text, err := textfile.Read(path, maxSecretBytes)
	if err != nil {
		return nil, err
	}
	keys := new(fileKeys)
	if strings.Contains(text, "-----") {
		err = keys.addPEM(text)
	} else {
		err = keys.addSecret(strings.TrimSpace(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return keys, nil
}

func (k *fileKeys) addSecret(secret string) error {
	switch {
	case resemblesPublicKey(secret):
		// Taken as a secret, it would let all who know the key sign tokens.
		return errors.New("this looks like a public key, which has to be in PEM form")
	case strings.Contains(secret, "\n"):
		return errors.New("expected PEM public keys, or an HMAC secret on one line")
	case len(secret) < minSecretBytes:
		return fmt.Errorf("an HMAC secret needs at least %d bytes", minSecretBytes)
	}
	k.keys.Keys = []jwt.VerificationKey{[]byte(secret)}
	k.algorithms = []string{"HS256", "HS384", "HS512"}
	return nil
}

// resemblesPublicKey spots a JWK, an OpenSSH key, and PEM that lost its armour.
func resemblesPublicKey(text string) bool {
	if strings.Contains(text, `"kty"`) || strings.HasPrefix(text, "ssh-") || strings.HasPrefix(text, "ecdsa-") {
		return true
	}
	der, _ := decodeBase64(text)
	return slices.ContainsFunc([]string{"PUBLIC KEY", "RSA PUBLIC KEY", "CERTIFICATE"}, func(kind string) bool {
		_, err := parsePublicKey(&pem.Block{Type: kind, Bytes: der})
		return err == nil
	})
}

func (k *fileKeys) addPEM(text string) error {
	var tidy []byte // a key pasted from an indented file
	for line := range strings.Lines(text) {
		tidy = append(tidy, strings.TrimSpace(line)+"\n"...)
	}
	for block, rest := pem.Decode(tidy); block != nil; block, rest = pem.Decode(rest) {
		key, err := parsePublicKey(block)
		if err != nil {
			return err
		}
		algorithms := algorithmsOf(key)
		if algorithms == nil {
			return fmt.Errorf("a key must be RSA of at least %d bits, ECDSA or Ed25519", minRSABits)
		}
		k.keys.Keys = append(k.keys.Keys, key)
		k.algorithms = append(k.algorithms, algorithms...)
	}
	// The decoder skips a damaged block in silence.
	if found := len(k.keys.Keys); found == 0 || found != strings.Count(text, "-----BEGIN") {
		return errors.New("a PEM block is damaged")
	}
	return nil
}

func parsePublicKey(block *pem.Block) (crypto.PublicKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return nil, fmt.Errorf("expected a public key or a certificate, not %.40q", block.Type)
}

func rsaAlgorithms() []string { return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"} }

func publicKeyAlgorithms() []string {
	return append(rsaAlgorithms(), "ES256", "ES384", "ES512", "EdDSA")
}

// algorithmsOf is nil for a key that is too weak, or is not a public signing key.
func algorithmsOf(key crypto.PublicKey) []string {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() >= minRSABits {
			return rsaAlgorithms()
		}
	case *ecdsa.PublicKey:
		return map[string][]string{"P-256": {"ES256"}, "P-384": {"ES384"}, "P-521": {"ES512"}}[key.Params().Name]
	case ed25519.PublicKey:
		return []string{"EdDSA"}
	}
	return nil
}
