package apiclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/textfile"
)

// A tokenSearch is what came of looking for the token, to explain a refusal by.
type tokenSearch struct {
	// read are the files that held a token.
	read []string
	// unreadable is the failure of the first file that may be there, and cannot be read.
	unreadable error
}

// FindToken takes its token from the first of the files whose token the server
// accepts. For a server on another machine it does nothing, since whoever runs that
// would learn the tokens of this one.
func (c *Client) FindToken(ctx context.Context, paths []string) {
	if !c.local {
		return
	}
	c.search = new(tokenSearch)
	var tokens []string
	for _, path := range paths {
		if token, err := textfile.ReadToken(path); err == nil {
			tokens, c.search.read = append(tokens, token), append(c.search.read, path)
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			c.search.unreadable = cmp.Or(c.search.unreadable, err)
		}
	}
	// A broker that needs no token would refuse a wrong one, such as another broker's.
	if len(tokens) == 0 || !c.needsToken(ctx) {
		return
	}
	// Each is tried on a request of its own, since a command's may have a body that can be sent only once.
	for i, token := range tokens {
		if c.token = token; i == len(tokens)-1 || !c.needsToken(ctx) {
			return
		}
	}
}

// needsToken reports whether the server wants another token than the client has, if it has any.
func (c *Client) needsToken(ctx context.Context) bool {
	_, err := get[nothing](ctx, c, "openapi.json") // which the broker answers in any state
	_, refused := errors.AsType[unauthorizedError](err)
	return refused
}

// An unauthorizedError explains a 401.
type unauthorizedError struct{ error }

func (c *Client) unauthorized(detail string) error {
	const (
		howToName = "name the file with --token-file or HEIRMQ_ADMIN_TOKEN_FILE"
		place     = "admin-token in the broker's data folder, unless the broker has an --admin-token-file"
	)
	var err error
	switch search := c.search; {
	case search != nil && errors.Is(search.unreadable, fs.ErrPermission):
		err = fmt.Errorf("%s needs its admin token (%w); run this with sudo or as the broker's user, or %s", c.server, search.unreadable, howToName)
	case search != nil && search.unreadable != nil:
		err = fmt.Errorf("%s needs its admin token (%w); %s", c.server, search.unreadable, howToName)
	case search != nil && len(search.read) > 0:
		err = fmt.Errorf("%s refused the token in %s; %s: it is %s", c.server, strings.Join(search.read, " and in "), howToName, place)
	case c.token == "":
		err = fmt.Errorf("%s needs its admin token; %s: it is %s", c.server, howToName, place)
	case strings.Contains(detail, api.NoNamedTokens):
		err = fmt.Errorf("%s refused the token (%s); ask another node, or give this one's admin token, which is in the file %s", c.server, api.NoNamedTokens, place)
	default:
		cause, _, _ := strings.Cut(cmp.Or(detail, "no cause is given"), "; ") // the rest is advice for those who write requests
		err = fmt.Errorf("%s refused the token (%s); an admin can make a new one with heirmq tokens add, and the admin token is in the file %s", c.server, cause, place)
	}
	return unauthorizedError{err}
}
