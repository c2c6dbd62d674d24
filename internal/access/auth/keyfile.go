package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq/internal/access/certfile"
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
	public, err := certfile.ReadPublicKeys(path)
	if errors.Is(err, certfile.ErrUnknown) {
		return readSecret(path)
	} else if err != nil {
		return nil, err
	}
	keys := new(fileKeys)
	for _, key := range public {
		algorithms := algorithmsOf(key)
		if algorithms == nil {
			return nil, fmt.Errorf("%s: a key must be RSA of at least %d bits, ECDSA or Ed25519", path, minRSABits)
		}
		keys.keys.Keys = append(keys.keys.Keys, key)
		keys.algorithms = append(keys.algorithms, algorithms...)
	}
	return keys, nil
}

// readSecret refuses whatever may be a public key in some other form. Taken as a
// secret, it would let all who know the key sign tokens.
func readSecret(path string) (*fileKeys, error) {
	text, err := textfile.Read(path, maxSecretBytes) // The file has just been read, so only its content can fail.
	secret := strings.TrimSpace(text)
	switch {
	case err != nil || strings.ContainsFunc(secret, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }):
		err = errors.New("this is neither a public key in PEM or DER form, nor an HMAC secret, which must be UTF-8 text")
	case publicKeyMarks.MatchString(secret):
		err = errors.New("this looks like a public key, which has to be in PEM form")
	case strings.Contains(secret, "\n"):
		err = errors.New("expected PEM public keys, or an HMAC secret on one line")
	case len(secret) < minSecretBytes:
		err = fmt.Errorf("an HMAC secret needs at least %d bytes", minSecretBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &fileKeys{
		keys:       jwt.VerificationKeySet{Keys: []jwt.VerificationKey{[]byte(secret)}},
		algorithms: []string{"HS256", "HS384", "HS512"},
	}, nil
}

// publicKeyMarks spots a JWK, .NET's XML, OpenSSH, the remains of PEM, and DER in hexadecimal.
var publicKeyMarks = regexp.MustCompile(`"kty"|<(RSA|ECDSA)KeyValue|^(ssh|ecdsa)-|(ssh|ecdsa)-\S+ AAAA|-----|^30[[:xdigit:]]*(?i:06092a864886f70d0101|06072a8648ce3d0201|300506032b6570)`)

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
