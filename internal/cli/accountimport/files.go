package accountimport

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
)

// The names of the roles that are made from password and ACL files.
const (
	everythingRole = "everything"
	patternsRole   = "patterns"
	userRolePrefix = "user-"
)

// A fileUser is what the two files say of one name.
type fileUser struct {
	name, place, hash string
	locked            bool
	own               rights
}

// fileUsers keeps the order of the files.
type fileUsers struct {
	all    []*fileUser
	byName map[string]*fileUser
}

func (u *fileUsers) find(name, place string) *fileUser {
	if u.byName[name] == nil {
		u.byName[name] = &fileUser{name: name, place: place}
		u.all = append(u.all, u.byName[name])
	}
	return u.byName[name]
}

func lineOf(path string, number int) string { return fmt.Sprintf("%s:%d", path, number) }

func (c *conversion) noteDoubts(path string, doubts []auth.Doubt) {
	for _, doubt := range doubts {
		c.note(Doubtful, lineOf(path, doubt.Line), doubt.Cause)
	}
}

// convertFiles takes a password file, an ACL file or both.
func (c *conversion) convertFiles(passwordPath, aclPath string) error {
	users := &fileUsers{byName: map[string]*fileUser{}}
	if passwordPath != "" {
		if err := c.readPasswords(passwordPath, users); err != nil {
			return err
		}
	}
	var rolesOf func(*fileUser) []string
	if aclPath == "" {
		everything := c.addEverythingRole(passwordPath)
		rolesOf = func(*fileUser) []string { return everything }
	} else {
		patterns, err := c.readACL(aclPath, users)
		if err != nil {
			return err
		}
		shared := c.addRole(patternsRole, patterns)
		rolesOf = func(user *fileUser) []string { return c.addUserRoles(user, patterns, shared) }
	}
	for _, user := range users.all {
		if !c.acceptsName(user.name, user.place) {
			continue
		}
		switch {
		case user.locked:
			c.note(Narrower, user.place, "the user has no usable hash, so the account is disabled, for certificates and tokens too")
		case user.hash == "" && passwordPath != "":
			c.note(Changed, user.place, fmt.Sprintf("%q is not in the password file, so the account has no password; its roles hold when a certificate, a JWT or the hook proves the name", user.name))
		}
		c.addAccount(user.name, user.place, account.Account{Hash: user.hash, Disabled: user.locked, Roles: rolesOf(user)})
	}
	if passwordPath == "" {
		c.note(Changed, aclPath, "no password file is given, so the accounts get no passwords; their roles hold when another login method proves the name")
	}
	return nil
}

func (c *conversion) readPasswords(path string, users *fileUsers) error {
	lines, doubts, err := auth.ListPasswordFile(path)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(lines, func(line auth.PasswordLine) bool { return line.Hash != "" }) {
		return fmt.Errorf("%s has no line of the form USER:HASH; if its passwords are plain text, hash them with mosquitto_passwd -U", path)
	}
	c.noteDoubts(path, doubts)
	for _, line := range lines {
		user := users.find(line.User, lineOf(path, line.Line))
		user.hash, user.locked = line.Hash, line.Hash == ""
	}
	return nil
}

func (c *conversion) addEverythingRole(place string) []string {
	c.note(Open, place, fmt.Sprintf("with no ACL file Mosquitto lets every user read and write every topic, so each account has the role %q; if there is an ACL file, give it with --acl-file", everythingRole))
	c.note(Narrower, place, "of the topics that start with $, the role covers only reading $SYS/# and $heir/#")
	return c.addRole(everythingRole, rights{
		reading: {grants: []rule{{filter: "#"}, {filter: "$SYS/#"}, {filter: "$heir/#"}}},
		writing: {grants: []rule{{filter: "#"}}},
	})
}

// readACL gives the users their own lines, and returns the patterns.
func (c *conversion) readACL(path string, users *fileUsers) (patterns rights, _ error) {
	lines, doubts, err := auth.ListACLFile(path)
	if err != nil {
		return patterns, err
	}
	c.noteDoubts(path, doubts)
	if len(lines) == 0 {
		c.note(Doubtful, path, "the file has no rules, so no account may read or write")
	}
	c.note(Open, path, "roles bind only accounts; if anonymous clients or other users can get in, keep this file as the broker's acl-file, or they may do everything")
	for _, line := range lines {
		place := lineOf(path, line.Line)
		r, target := rule{filter: filter(line.Filter), deny: line.Deny, place: place}, &patterns
		switch {
		case line.Pattern && patterns.empty():
			c.note(Changed, place, "a client id that holds +, # or /, or starts with $, loses only the grants with %c; Mosquitto gives one with + or # nothing from any pattern")
			fallthrough
		case line.Pattern:
			r.filter = filter(marking.Replace(line.Filter))
		case line.User == "":
			c.noteTopics(Changed, place, r.filter, "the line is for anonymous clients, who have no account; it holds only in the broker's acl-file")
			continue
		default:
			target = &users.find(line.User, place).own
		}
		if line.Read {
			target[reading].add(r)
		}
		if line.Write {
			target[writing].add(r)
		}
	}
	return patterns, nil
}

// addUserRoles gives a user a role with its own lines, and the shared roles of the
// patterns. If those would change the meaning, its own role has the patterns too.
func (c *conversion) addUserRoles(user *fileUser, patterns rights, shared []string) []string {
	name := userRolePrefix + user.name
	if strings.ContainsAny(user.name, "+#") { // to which Mosquitto applies no pattern
		return c.addRole(name, user.own)
	}
	filled, inOrder, conflict := c.fillIn(patterns, user), rights{}, false
	for action, own := range user.own {
		conflict = conflict || slices.ContainsFunc(filled[action].denials, func(denial rule) bool {
			return len(c.overlapping(denial.filter, own.grants)) > 0
		})
	}
	if conflict {
		for action, own := range user.own {
			inOrder[action] = c.flatten(slices.Concat(own.denials, own.grants, filled[action].denials, filled[action].grants))
		}
		if !c.same(inOrder, together(user.own, filled)) {
			return c.addRole(name, inOrder)
		}
	}
	return append(c.addRole(name, user.own), shared...)
}

// fillIn puts the user's name in the patterns, as the broker will.
func (c *conversion) fillIn(patterns rights, user *fileUser) (filled rights) {
	for action, set := range patterns {
		for _, r := range slices.Concat(set.denials, set.grants) {
			switch {
			case !c.spend(1):
				return filled
			case !r.deny && r.filter.has(userMark) && strings.Contains(user.name, "/"),
				!r.deny && r.filter.startsWith(userMark) && strings.HasPrefix(user.name, "$"):
				c.noteTopics(Narrower, user.place, r.filter, fmt.Sprintf("%q gets nothing from the pattern at %s, which its / or $ would widen", user.name, r.place))
			default:
				filled[action].add(r.on(filter(strings.ReplaceAll(string(r.filter), userMark, user.name))))
			}
		}
	}
	return filled
}
