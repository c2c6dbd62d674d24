package auth

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
)

func TestAPublicKeyInAnyFormIsNeverASecret(t *testing.T) {
	key := newECKey()
	der, text := must(x509.MarshalPKIXPublicKey(key.Public())), publicPEM(key)
	for _, saved := range []string{
		string(der), base64.StdEncoding.EncodeToString(der), base64.StdEncoding.EncodeToString([]byte(text)),
		strings.ReplaceAll(text, "\n", `\n`), strings.ReplaceAll(text, "\n", " "),
	} {
		if keys, err := readKeyFile(writeFile(t, saved)); err != nil || !slices.Equal(keys.algorithms, []string{"ES256"}) {
			t.Errorf("%q gives %v, %v", saved, keys, err)
		}
	}
	raw := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public().(ed25519.PublicKey)
	for _, saved := range []string{
		string(der[:len(der)-1]), string(raw), hex.EncodeToString(der), strings.Repeat("\x01", 40),
		"<RSAKeyValue><Modulus>" + hmacSecret + "</Modulus></RSAKeyValue>",
	} {
		if keys, err := readKeyFile(writeFile(t, saved)); err == nil {
			t.Errorf("%q gives a key for %v", saved, keys.algorithms)
		}
	}
}
