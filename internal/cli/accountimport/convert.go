// Package accountimport turns Mosquitto's password, ACL and dynamic security files into
// accounts and roles. No account gains a topic by it: where roles cannot say what
// the files do, they allow less, and a note tells of that.
package accountimport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/access/account"
)

// Files are the paths of what to import. DynamicSecurity excludes the other two.
type Files struct {
	Passwords, ACL, DynamicSecurity string
}

// A Result is what the files come to.
type Result struct {
	Accounts map[string]account.Account
	Roles    map[string]account.Role
	// Notes are in the order of Kinds.
	Notes []Note
}

// PrefixRoles keeps its roles apart from those of another import.
func (r *Result) PrefixRoles(prefix string) {
	roles := make(map[string]account.Role, len(r.Roles))
	for name, role := range r.Roles {
		roles[prefix+name] = role
	}
	r.Roles = roles
	for name, a := range r.Accounts {
		a.Roles = slices.Clone(a.Roles)
		for i := range a.Roles {
			a.Roles[i] = prefix + a.Roles[i]
		}
		r.Accounts[name] = a
	}
}

// A conversion builds a Result.
type conversion struct {
	Result
	noted map[Note]bool
	// reserved holds the names of the files' own roles, which no other role may take.
	reserved  map[string]bool
	stepsLeft int
	// err is the first reason to refuse the files.
	err error
}

func newConversion() *conversion {
	return &conversion{
		Result: Result{Accounts: map[string]account.Account{}, Roles: map[string]account.Role{}, Notes: []Note{}},
		noted:  map[Note]bool{}, reserved: map[string]bool{}, stepsLeft: maxSteps,
	}
}

// Convert reads the files. It needs no broker.
func Convert(files Files) (*Result, error) {
	c := newConversion()
	switch {
	case files == Files{}:
		return nil, errors.New("name the files, with --password-file and --acl-file, or with --dynamic-security")
	case files.DynamicSecurity == "":
		return c.finish(c.convertFiles(files.Passwords, files.ACL))
	case files.Passwords != "" || files.ACL != "":
		return nil, errors.New("--dynamic-security goes with no other file; import them one after the other")
	}
	file, err := readDynsecFile(files.DynamicSecurity)
	if err != nil {
		return nil, err
	}
	return c.finish(c.convertDynsec(files.DynamicSecurity, file))
}

func (c *conversion) finish(err error) (*Result, error) {
	switch {
	case err != nil || c.err != nil:
		return nil, cmp.Or(err, c.err)
	case c.stepsLeft < 0:
		return nil, errors.New("the files have too many rules that must be compared with each other; import them in parts")
	case len(c.Accounts) > account.MaxAccounts || len(c.Roles) > account.MaxRoles:
		return nil, fmt.Errorf("the files come to %d accounts and %d roles, and the limits are %d and %d", len(c.Accounts), len(c.Roles), account.MaxAccounts, account.MaxRoles)
	}
	slices.SortStableFunc(c.Notes, func(a, b Note) int { return slices.Index(Kinds, a.Kind) - slices.Index(Kinds, b.Kind) })
	return &c.Result, nil
}

func (c *conversion) refuse(place, cause string) {
	if c.err == nil {
		c.err = fmt.Errorf("%s: %s", place, cause)
	}
}

// acceptsName reports whether a user can have an account, and notes it if not.
func (c *conversion) acceptsName(name, place string) bool {
	err := account.CheckName(name)
	if err != nil {
		c.note(Narrower, place, "the user gets no account: "+err.Error())
	}
	return err == nil
}

func (c *conversion) addAccount(name, place string, added account.Account) {
	added.Roles = account.SortedRoles(added.Roles)
	if err := added.Check(); err != nil {
		c.refuse(place, fmt.Sprintf("the user has too many rules, at %d a role: %v", account.MaxRules, err))
	}
	c.Accounts[name] = added
}
