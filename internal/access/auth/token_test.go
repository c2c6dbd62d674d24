package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const hmacSecret = "a secret of thirty-two bytes or more"

func claimsOf(user string) jwt.MapClaims {
	return jwt.MapClaims{"sub": user, "exp": time.Now().Add(time.Hour).Unix()}
}

func sign(algorithm string, key crypto.PrivateKey, keyID string, claims jwt.MapClaims) string {
	token := jwt.NewWithClaims(jwt.GetSigningMethod(algorithm), claims)
	if keyID != "" {
		token.Header["kid"] = keyID
	}
	return must(token.SignedString(key))
}

func newECKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func armour(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func publicPEM(key crypto.Signer) string {
	return armour("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public())))
}

func TestEachKindOfKeyTakesOnlyItsOwnTokens(t *testing.T) {
	rsaKey, ecKey := must(rsa.GenerateKey(rand.Reader, 2048)), newECKey()
	edKey := ed25519.NewKeyFromSeed(randomBytes(ed25519.SeedSize))
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, ecKey.Public(), ecKey))
	tokens := map[string]string{
		"RS256":                sign("RS256", rsaKey, "any", claimsOf("ann")),
		"PS512":                sign("PS512", rsaKey, "", claimsOf("ann")),
		"ES256":                sign("ES256", ecKey, "", claimsOf("ann")),
		"EdDSA":                sign("EdDSA", edKey, "", claimsOf("ann")),
		"HS256":                sign("HS256", []byte(hmacSecret), "", claimsOf("ann")),
		"unsigned":             sign("none", jwt.UnsafeAllowNoneSignatureType, "", claimsOf("ann")),
		"another key":          sign("ES256", newECKey(), "", claimsOf("ann")),
		"public key as secret": sign("HS256", []byte(strings.TrimSpace(publicPEM(rsaKey))), "", claimsOf("ann")),
	}
	for _, file := range []struct{ text, accepts string }{
		{publicPEM(rsaKey), "RS256 PS512"},
		{armour("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&rsaKey.PublicKey)), "RS256 PS512"},
		{armour("CERTIFICATE", certificate), "ES256"},
		{publicPEM(ecKey) + "the next key\n" + publicPEM(edKey), "ES256 EdDSA"},
		{hmacSecret + "\n", "HS256"},
	} {
		for form, saved := range savedForms(file.text) {
			t.Run(file.accepts+" "+form, func(t *testing.T) {
				policy := load(t, Settings{JWTKeyFile: writeFile(t, saved), AllowAnonymous: true})
				for name, token := range tokens {
					if strings.Contains(file.accepts, name) {
						expectUser(t, policy, password("", token), "ann")
					} else {
						expectRefusal(t, policy, password("", token), packet.BadUserNameOrPassword)
					}
				}
			})
		}
	}
}

func TestClaims(t *testing.T) {
	policy := load(t, Settings{JWTKeyFile: writeFile(t, hmacSecret), JWTIssuer: "idp", JWTAudience: "mqtt", JWTUserClaim: "name"})
	const expires = 4_102_444_800
	claims := func() jwt.MapClaims {
		return jwt.MapClaims{
			"name": "ann", "iss": "idp", "aud": []string{"web", "mqtt"}, "exp": expires,
			"serial": int64(9_007_199_254_740_993), "admin": true, "nested": map[string]int{"a": 1}, "mixed": []any{"a", nil},
		}
	}
	token := sign("HS256", []byte(hmacSecret), "", claims())
	got := expectUser(t, policy, password("root", token), "ann")
	want := map[string][]string{
		"jwt:name": {"ann"}, "jwt:iss": {"idp"}, "jwt:aud": {"web", "mqtt"},
		"jwt:exp": {"4102444800"}, "jwt:serial": {"9007199254740993"},
	}
	if got.Expires.Unix() != expires || !reflect.DeepEqual(got.Attributes, want) {
		t.Errorf("got %+v", got)
	}
	for cut := range len(token) {
		expectRefusal(t, policy, password("ann", token[:cut]+"~"), packet.BadUserNameOrPassword)
	}

	for _, wrong := range []struct {
		claim string
		value any
		cause string
	}{
		{"exp", nil, "exp"}, {"exp", 0, "exp"}, {"exp", "never", "exp"}, {"exp", time.Now().Unix() - 1, "expired"},
		{"nbf", expires - 1, "not valid yet"},
		{"iss", nil, "iss"}, {"iss", "other", "issuer"},
		{"aud", nil, "aud"}, {"aud", "web", "audience"},
		{"name", nil, `"name"`}, {"name", "", `"name"`}, {"name", []string{"ann"}, `"name"`}, {"name", "ann\n", `"name"`},
	} {
		changed := claims()
		if changed[wrong.claim] = wrong.value; wrong.value == nil {
			delete(changed, wrong.claim)
		}
		c := password("ann", sign("HS256", []byte(hmacSecret), "", changed))
		if cause := expectRefusal(t, policy, c, packet.BadUserNameOrPassword); !strings.Contains(cause, wrong.cause) {
			t.Errorf("%+v: the cause is %q", wrong, cause)
		}
	}
}

func TestATokenThatNeedsAnExtensionIsRefused(t *testing.T) {
	token := jwt.NewWithClaims(jwt.SigningMethodHS256, claimsOf("ann"))
	token.Header["crit"], token.Header["bound"] = []string{"bound"}, "to a device"
	policy := load(t, Settings{JWTKeyFile: writeFile(t, hmacSecret)})
	if cause := expectRefusal(t, policy, password("", must(token.SignedString([]byte(hmacSecret)))), packet.BadUserNameOrPassword); !strings.Contains(cause, "crit") {
		t.Errorf("the cause is %q", cause)
	}
}

func TestUnsafeKeyFilesAreRefused(t *testing.T) {
	key := newECKey()
	bare := base64.StdEncoding.EncodeToString(must(x509.MarshalPKIXPublicKey(key.Public())))
	for _, file := range []struct{ text, want string }{
		{"", "32 bytes"},
		{"short\n", "32 bytes"},
		{"# the secret\n" + hmacSecret, "one line"},
		{`{"kty":"OKP","crv":"Ed25519","x":"` + bare + `"}`, "PEM form"},
		{"ssh-ed25519 " + bare, "PEM form"},
		{publicPEM(key)[:80] + "\n" + publicPEM(key), "damaged"},
		{armour("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))), "PRIVATE KEY"},
		{publicPEM(must(rsa.GenerateKey(rand.Reader, 1024))), "2048"},
	} {
		path := writeFile(t, file.text)
		expectLoadError(t, Settings{JWTKeyFile: path}, path, file.want)
	}
	expectLoadError(t, Settings{JWTKeyFile: writeFile(t, hmacSecret), JWKSURL: startService(t, always(200, "")).URL}, "not both")
}
