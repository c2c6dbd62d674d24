package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
)

type tokenKeeper interface {
	Tokens() *tokens.Table
	AddToken(ctx context.Context, token tokens.Token, replace bool) (replaced bool, _ error)
	RemoveToken(ctx context.Context, name string) error
}

const openNotice = "this broker has no login method and no admin-token-file, so a program on its machine that sends no token " +
	"is still an admin; set either to end that"

func describeToken(token tokens.Token) api.Token {
	return api.Token{Name: token.Name, Role: token.Role, Created: token.Created, Expires: token.Expires, Expired: token.Expired(time.Now())}
}

func listTokens(c *call) (api.Page[api.Token], error) {
	page := api.Page[api.Token]{Items: []api.Token{}}
	for _, token := range c.broker().Tokens().All() {
		switch {
		case token.Name <= c.paging.After:
		case len(page.Items) < c.paging.Limit:
			page.Items = append(page.Items, describeToken(token))
		default:
			page.Next = page.Items[len(page.Items)-1].Name
		}
	}
	return page, nil
}

// checkTokenName refuses the tokens in files, and does not repeat a secret of theirs that is typed as a name.
func (s *Server) checkTokenName(name string) error {
	if who, found := s.options.Access().findInFiles(name); found {
		return api.Problemf(http.StatusBadRequest, "that is the secret of %s, and not a name; to end that token, replace its file", who.token)
	}
	if tokens.InFile(name) {
		return api.Problemf(http.StatusBadRequest, "%s stands for the token in a file of the broker's, and is no named token; to end it, replace the file", name)
	}
	return nil
}

func (s *Server) getToken(c *call) (api.Token, error) {
	if err := s.checkTokenName(c.id); err != nil {
		return api.Token{}, err
	}
	token, found := c.broker().Tokens().Named(c.id)
	if !found {
		return api.Token{}, api.Problemf(http.StatusNotFound, "there is no token %.80q", tokens.Redact(c.id))
	}
	return describeToken(token), nil
}

// addToken is for POST, and for PUT, which has the name in its path and may replace a token.
func (s *Server) addToken(c *call) error {
	settings, err := readBody[api.TokenSettings](c)
	if err != nil {
		return err
	}
	status, replace := http.StatusCreated, c.Method == http.MethodPut
	if replace {
		if settings.Name != "" && settings.Name != c.id {
			return api.Problemf(http.StatusBadRequest, "the body names another token than the path does")
		}
		status, settings.Name = http.StatusOK, c.id
	}
	note(c, "name", settings.Name)
	note(c, "role", settings.Role)
	if _, found := s.options.Access().findInFiles(settings.Name); found {
		return api.Problemf(http.StatusBadRequest, "that is a token's secret; choose another name")
	}
	token, secret, err := tokens.New(settings.Name, settings.Role, settings.Expires, time.Now())
	if err != nil {
		return api.Problemf(http.StatusBadRequest, "%v", err)
	}
	if !token.Expires.IsZero() {
		note(c, "expires", token.Expires)
	}
	replaced, err := c.broker().AddToken(c.Context(), token, replace)
	if err != nil {
		return err
	}
	if replaced {
		note(c, "replaced", true)
	}
	answer := describeToken(token)
	if answer.Secret = secret; s.options.Access().Open {
		answer.Notice = openNotice
	}
	return sendJSON(c, status, answer)
}

func (s *Server) removeToken(c *call) error {
	if err := s.checkTokenName(c.id); err != nil {
		return err
	}
	return c.broker().RemoveToken(c.Context(), c.id)
}
