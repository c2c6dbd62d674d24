package api

import "github.com/heirmq/heirmq/internal/access/account"

// An Account is a user that the broker keeps. It holds neither the password nor its hash.
type Account struct {
	Name        string   `json:"name"`
	Roles       []string `json:"roles"`
	Disabled    bool     `json:"disabled"`
	HasPassword bool     `json:"has_password"`
	ClientID    string   `json:"client_id,omitempty"`
}

// An AccountChange is the body of a PUT or a PATCH. A PATCH keeps what is nil, and a PUT keeps only the password.
type AccountChange struct {
	// Password and PasswordHash exclude each other. An empty PasswordHash removes the password.
	Password     *string   `json:"password,omitempty"`
	PasswordHash *string   `json:"password_hash,omitempty"`
	Roles        *[]string `json:"roles,omitempty"`
	Disabled     *bool     `json:"disabled,omitempty"`
	ClientID     *string   `json:"client_id,omitempty"`
	// Name and HasPassword let an answer be sent back. Name must be the account's own.
	Name        string `json:"name,omitempty"`
	HasPassword bool   `json:"has_password,omitempty"`
}

// AccountQuery narrows a list of accounts or roles.
type AccountQuery struct {
	Paging
	// Search is a part of the name.
	Search string
	// Role is one that the accounts have.
	Role string
}

// A Role says what its accounts may do. Name and Accounts, which counts those, are only for answers.
type Role struct {
	Name     string         `json:"name,omitempty"`
	Rules    []account.Rule `json:"rules"`
	Accounts int            `json:"accounts"`
}

// An AccountBatch puts several roles and accounts, by name, or none of them.
type AccountBatch struct {
	Roles    map[string]Role          `json:"roles,omitempty"`
	Accounts map[string]AccountChange `json:"accounts,omitempty"`
}
