package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func webKey(id, use string, key *ecdsa.PrivateKey) string {
	point, encode := must(key.PublicKey.Bytes()), base64.RawURLEncoding.EncodeToString
	return fmt.Sprintf(`{"kty":"EC","crv":"P-256","kid":%q,"use":%q,"x":%q,"y":%q}`, id, use, encode(point[1:33]), encode(point[33:]))
}

func keySet(keys ...string) reply { return always(200, `{"keys":[`+strings.Join(keys, ",")+`]}`) }

// passFetchGap makes the last fetch of the keys long ago.
func passFetchGap(t *testing.T, policy *Policy) {
	remote, done := policy.tokens.remote, make(chan struct{})
	remote.fetching.submit(&job{run: func() {
		remote.nextAttempt = time.Time{}
		close(done)
	}})
	receive(t, done)
}

func TestJWKSFollowsARotationAndOutlastsAnOutage(t *testing.T) {
	old, fresh := newECKey(), newECKey()
	signedBy := func(key *ecdsa.PrivateKey, id string) Credentials {
		return password("", sign("ES256", key, id, claimsOf("ann")))
	}
	issuer := startService(t, keySet(webKey("old", "sig", old)))
	policy, log := loadLogged(t, Settings{JWKSURL: issuer.URL + "/keys?key=hunter2"})
	expectUser(t, policy, signedBy(old, "old"), "ann")
	expectUser(t, policy, signedBy(old, ""), "ann")
	issuer.expectRequests(t, 1)

	issuer.set(keySet(webKey("fresh", "sig", fresh)))
	expectUser(t, policy, signedBy(fresh, "fresh"), "ann")
	for _, id := range []string{"old", "fresh", "unknown", ""} {
		expectRefusal(t, policy, signedBy(old, id), packet.BadUserNameOrPassword)
	}
	issuer.expectRequests(t, 2)

	issuer.set(always(503, ""))
	passFetchGap(t, policy)
	expectRefusal(t, policy, signedBy(old, "unknown"), packet.ServerUnavailable)
	expectUser(t, policy, signedBy(fresh, "fresh"), "ann")
	if text := log(); !strings.Contains(text, "status 503") || strings.Contains(text, "hunter2") {
		t.Errorf("the log is %q", text)
	}
}

func TestJWKSKeysOfDifferentKindsMayShareAnID(t *testing.T) {
	ecKey, edKey := newECKey(), ed25519.NewKeyFromSeed(randomBytes(ed25519.SeedSize))
	edWebKey := fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","kid":"k","x":%q}`, base64.RawURLEncoding.EncodeToString(edKey.Public().(ed25519.PublicKey)))
	policy := load(t, Settings{JWKSURL: startService(t, keySet(webKey("k", "sig", ecKey), edWebKey)).URL})
	expectUser(t, policy, password("", sign("ES256", ecKey, "k", claimsOf("ann"))), "ann")
	expectUser(t, policy, password("", sign("EdDSA", edKey, "k", claimsOf("ann"))), "ann")
}

func TestJWKSTrustsOnlyPublicSigningKeys(t *testing.T) {
	signing, encrypting := newECKey(), newECKey()
	secret := fmt.Sprintf(`{"kty":"oct","kid":"secret","k":%q}`, base64.RawURLEncoding.EncodeToString([]byte(hmacSecret)))
	unusable := []string{secret, `{"kty":"future"}`, `{"kty":"RSA","n":"AQAB","e":"AQAB"}`, `7`, webKey("enc", "enc", encrypting)}
	issuer := startService(t, keySet(append(unusable, webKey("sig", "", signing))...))
	policy := load(t, Settings{JWKSURL: issuer.URL})
	expectUser(t, policy, password("", sign("ES256", signing, "sig", claimsOf("ann"))), "ann")
	expectRefusal(t, policy, password("", sign("ES256", encrypting, "enc", claimsOf("ann"))), packet.BadUserNameOrPassword)
	expectRefusal(t, policy, password("", sign("HS256", []byte(hmacSecret), "secret", claimsOf("ann"))), packet.BadUserNameOrPassword)

	for want, reply := range map[string]reply{
		"no public key":     keySet(unusable...),
		"status 404":        always(404, ""),
		"not a JSON Web":    always(200, "<html>"),
		"the limit of 256":  keySet(strings.Repeat("{},", maxRemoteKeys) + "{}"),
		"the limit of 1048": always(200, strings.Repeat(" ", maxAnswerBytes+1)),
	} {
		issuer.set(reply)
		policy, log := loadLogged(t, Settings{JWKSURL: issuer.URL})
		if got := receive(t, startLogin(policy, password("", sign("ES256", signing, "sig", claimsOf("ann"))))); got.Reason == packet.Success || !strings.Contains(log(), want) {
			t.Errorf("got %v and the log %q; want a refusal and %q", got.Reason, log(), want)
		}
	}
}
