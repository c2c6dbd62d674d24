package api

import (
	"time"

	"github.com/heirmq/heirmq/internal/access/tokens"
)

// TokenSettings define an operator's token.
type TokenSettings struct {
	// Name may be left out where the path has it.
	Name string      `json:"name,omitempty"`
	Role tokens.Role `json:"role"`
	// Expires is zero for a token with no end.
	Expires time.Time `json:"expires,omitzero"`
}

// A Token lets its holder use the routes of its role.
type Token struct {
	Name    string      `json:"name"`
	Role    tokens.Role `json:"role"`
	Created time.Time   `json:"created"`
	Expires time.Time   `json:"expires,omitzero"`
	Expired bool        `json:"expired,omitempty"`
	// Secret is given only by the answer that made it.
	Secret string `json:"token,omitempty"`
	// Notice, in the same answer, tells of a broker that lets in those who have no token too.
	Notice string `json:"notice,omitempty"`
}

// NoNamedTokens is in the detail of a 401 from a node that only votes.
const NoNamedTokens = "this node only votes, so no named token works here"
