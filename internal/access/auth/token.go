package auth

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// clockSkew is how far the issuer's clock may be ahead of the broker's. A token's end gets
// no such allowance, since its connection is closed at that time.
const clockSkew = 10 * time.Second

var (
	errNotToken      = errors.New("the password is not a JWT")
	errUnknownSigner = errors.New("no trusted key and algorithm signed the JWT")
)

// A tokenVerifier has its keys from a file or from a JWKS.
type tokenVerifier struct {
	parser                      *jwt.Parser
	issuer, audience, userClaim string

	lookup jwt.Keyfunc
	file   *fileKeys
	remote *remoteKeys
	// fixed is a digest of the settings and the file's keys.
	fixed []byte
}

func newTokenVerifier(settings Settings, file *fileKeys, remote *remoteKeys) *tokenVerifier {
	v := &tokenVerifier{
		issuer: settings.JWTIssuer, audience: settings.JWTAudience, userClaim: cmp.Or(settings.JWTUserClaim, "sub"),
		file: file, remote: remote,
	}
	algorithms := publicKeyAlgorithms()
	if file != nil {
		algorithms, v.lookup = file.algorithms, file.lookup
	} else {
		v.lookup = remote.lookup
	}
	v.parser = jwt.NewParser(jwt.WithValidMethods(algorithms), jwt.WithExpirationRequired(), jwt.WithJSONNumber(),
		jwt.WithLeeway(clockSkew), jwt.WithIssuer(v.issuer))
	fields := []string{v.issuer, v.audience, v.userClaim}
	if file != nil {
		for _, key := range file.keys.Keys {
			fields = append(fields, keyFingerprint(key))
		}
	}
	fixed := digest(nil, fields...)
	v.fixed = fixed[:]
	return v
}

// basis changes with anything that could make a token fail that has passed.
func (v *tokenVerifier) basis() []byte {
	if v.remote == nil {
		return v.fixed
	}
	return slices.Concat(v.fixed, v.remote.current.Load().generation)
}

// verify is slow. Its errors quote nothing of the token.
func (v *tokenVerifier) verify(text string) (Identity, error) {
	claims := jwt.MapClaims{}
	token, err := v.parser.ParseWithClaims(text, claims, v.lookup)
	switch {
	case errors.Is(err, jwt.ErrTokenMalformed):
		return Identity{}, errNotToken
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return Identity{}, fmt.Errorf("JWT: %w", err)
	case err != nil:
		return Identity{}, errUnknownSigner
	}
	if err := checkPurpose(token, claims); err != nil {
		return Identity{}, err
	}
	audience := claimValues(claims["aud"])
	if list, isList := claims["aud"].([]any); audience == nil && claims["aud"] != nil && (!isList || len(list) > 0) {
		return Identity{}, errors.New("the JWT's aud is not text")
	}
	if err := v.checkAudience(audience); err != nil {
		return Identity{}, err
	}
	expires, err := claims.GetExpirationTime()
	if err != nil || !time.Now().Before(expires.Time) {
		return Identity{}, fmt.Errorf("JWT: %w", cmp.Or(err, jwt.ErrTokenExpired))
	}

	identity := Identity{Expires: expires.Time}
	identity.User, _ = claimText(claims[v.userClaim])
	if err := checkUserName(identity.User); err != nil {
		return Identity{}, fmt.Errorf("the JWT's %q claim cannot be a user: %w", v.userClaim, err)
	}
	for name, claim := range claims {
		identity.setAttribute("jwt:"+name, claimValues(claim))
	}
	return identity, nil
}

// checkPurpose refuses a token that was made for something other than access (RFC 8725,
// section 3.11), or whose header asks for what the library leaves to its caller.
func checkPurpose(token *jwt.Token, claims jwt.MapClaims) error {
	if _, critical := token.Header["crit"]; critical { // RFC 7515, section 4.1.11
		return errors.New("the JWT's header has crit, and no extension is supported")
	}
	if given := token.Header["typ"]; given != nil {
		name, _ := given.(string)
		if !slices.Contains([]string{"jwt", "at+jwt", "jose", "jws"}, strings.TrimPrefix(strings.ToLower(name), "application/")) {
			return errors.New("the JWT's typ says that it is not an access token")
		}
	}
	if _, reportsEvents := claims["events"].(map[string]any); reportsEvents { // RFC 8417, section 2.2
		return errors.New("the JWT's events claim says that it reports a logout or another event, and is not an access token")
	}
	return nil
}

// checkAudience refuses a token for somebody else (RFC 7519, section 4.1.3).
func (v *tokenVerifier) checkAudience(audience []string) error {
	switch {
	case v.audience != "" && !slices.Contains(audience, v.audience):
		return errors.New("the JWT's aud does not hold the audience that jwt-audience names")
	case v.audience == "" && strings.Join(audience, "") != "":
		return errors.New("the JWT's aud names an audience, and jwt-audience is not set; set it to the one that stands for this broker")
	}
	return nil
}

func claimText(claim any) (text string, ok bool) {
	switch claim := claim.(type) {
	case string:
		return claim, true
	case json.Number:
		return claim.String(), true
	}
	return "", false
}

// claimValues gives a string, a number or a list of them; anything else is nil.
func claimValues(claim any) (values []string) {
	items, isList := claim.([]any)
	if !isList {
		items = []any{claim}
	}
	for _, item := range items {
		text, ok := claimText(item)
		if !ok {
			return nil
		}
		values = append(values, text)
	}
	return values
}

// tokenFacts are what the settings can judge a token by, once the token itself is gone.
type tokenFacts struct {
	Signer    string    `json:"signer"`
	Issuer    string    `json:"issuer,omitempty"`
	Audience  []string  `json:"audience,omitempty"`
	UserClaim string    `json:"user_claim"`
	Expires   time.Time `json:"expires"`
}

// keys are those that are trusted now.
func (v *tokenVerifier) keys() []jwt.VerificationKey {
	if v.remote != nil {
		return v.remote.current.Load().public
	}
	return v.file.keys.Keys
}

func keyFingerprint(key jwt.VerificationKey) string {
	data, isSecret := key.([]byte)
	if !isSecret {
		data, _ = x509.MarshalPKIXPublicKey(key) // algorithmsOf has let in no other kind
	}
	return fingerprint(data)
}

// factsOf takes a token that has passed.
func (v *tokenVerifier) factsOf(text string) *tokenFacts {
	facts := &tokenFacts{UserClaim: v.userClaim}
	for _, key := range v.keys() {
		if token, err := v.parser.Parse(text, func(*jwt.Token) (any, error) { return key, nil }); err == nil {
			expires, _ := token.Claims.GetExpirationTime() // the parser requires it
			facts.Signer, facts.Expires = keyFingerprint(key), expires.Time
			facts.Issuer, _ = token.Claims.GetIssuer()
			facts.Audience = claimValues(token.Claims.(jwt.MapClaims)["aud"])
			break
		}
	}
	return facts
}

// wouldTake reports whether such a token would pass, if it had not expired.
func (v *tokenVerifier) wouldTake(facts *tokenFacts) bool {
	signed := func(key jwt.VerificationKey) bool { return keyFingerprint(key) == facts.Signer }
	return facts != nil && slices.ContainsFunc(v.keys(), signed) && facts.UserClaim == v.userClaim &&
		(v.issuer == "" || v.issuer == facts.Issuer) && v.checkAudience(facts.Audience) == nil
}
