package auth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/golang-jwt/jwt/v5"
)

var (
	errNotToken      = errors.New("the password is not a JWT")
	errUnknownSigner = errors.New("no trusted key and algorithm signed the JWT")
)

type tokenVerifier struct {
	parser    *jwt.Parser
	keys      jwt.Keyfunc
	userClaim string
	// remote is nil if the keys came from a file.
	remote *remoteKeys
}

func newTokenVerifier(settings Settings, algorithms []string, keys jwt.Keyfunc) *tokenVerifier {
	options := []jwt.ParserOption{jwt.WithValidMethods(algorithms), jwt.WithExpirationRequired(), jwt.WithJSONNumber()}
	if settings.JWTIssuer != "" {
		options = append(options, jwt.WithIssuer(settings.JWTIssuer))
	}
	if settings.JWTAudience != "" {
		options = append(options, jwt.WithAudience(settings.JWTAudience))
	}
	return &tokenVerifier{parser: jwt.NewParser(options...), keys: keys, userClaim: cmp.Or(settings.JWTUserClaim, "sub")}
}

// verify is slow. Its errors quote nothing of the token.
func (v *tokenVerifier) verify(text string) (Identity, error) {
	claims := jwt.MapClaims{}
	token, err := v.parser.ParseWithClaims(text, claims, v.keys)
	switch {
	case errors.Is(err, jwt.ErrTokenMalformed):
		return Identity{}, errNotToken
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return Identity{}, fmt.Errorf("JWT: %w", err)
	case err != nil:
		return Identity{}, errUnknownSigner
	}
	// RFC 7515, section 4.1.11. The library leaves this to its caller.
	if _, critical := token.Header["crit"]; critical {
		return Identity{}, errors.New("the JWT's header has crit, and no extension is supported")
	}

	expires, err := claims.GetExpirationTime()
	if err != nil {
		return Identity{}, fmt.Errorf("JWT: %w", err)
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
