package accountimport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
)

const (
	// defaultsRole is for the clients that have no role.
	defaultsRole = "default-access"
	// maxPriority is where Mosquitto 2.1 cuts a priority off.
	maxPriority = 100_000
)

// A dynsec converts the file of the dynamic security plugin.
//
// Each of its roles becomes a role that allows what a client with that role alone
// may do, the defaults included. A client gets its own roles and its groups'. If
// together those would mean something else, it gets one that is made for that list.
type dynsec struct {
	*conversion
	path     string
	defaults dynsecDefaults
	is21     bool
	// roots are the first levels that start with $, of the topics that the file grants.
	roots []string

	roles map[string]*pluginRole
	// lists holds the result for each list of roles that some client has.
	lists map[string][]string
}

func (c *conversion) convertDynsec(path string, file *dynsecFile) error {
	d := &dynsec{
		conversion: c, path: path, defaults: *file.DefaultACLAccess, is21: file.isOf21(),
		roots: findRoots(file), roles: map[string]*pluginRole{}, lists: map[string][]string{},
	}
	if err := cmp.Or(
		checkNames(path, "rolename", file.Roles, func(r dynsecRole) string { return r.RoleName }),
		checkNames(path, "groupname", file.Groups, func(g dynsecGroup) string { return g.GroupName }),
		checkNames(path, "username", file.Clients, func(c dynsecClient) string { return c.Username }),
	); err != nil {
		return err
	}
	d.noteDefaults(file.AnonymousGroup)
	for _, role := range file.Roles {
		d.reserved[role.RoleName] = true
	}
	for _, listed := range file.Roles {
		role, err := d.readRole(listed)
		if err != nil {
			return err
		}
		role.alone = d.rightsOf(role)
		role.becomes = d.addNamedRole(role.name, role.place, role.alone)
		d.roles[role.name] = role
	}
	groupsOf := d.readGroups(file.Groups)
	for _, client := range file.Clients {
		place := d.placeOf("client", client.Username)
		if !d.acceptsName(client.Username, place) {
			continue
		}
		roles := d.findRoles(client.Roles, place)
		for _, group := range groupsOf[client.Username] {
			if d.spend(len(group.roles)) {
				roles = append(roles, group.roles...)
			}
		}
		login := d.loginOf(client, place)
		login.Roles = d.rolesFor(roles)
		d.addAccount(client.Username, place, login)
	}
	return nil
}

// checkNames refuses what only an edit by hand leaves, and what 2.0 and 2.1 read differently.
func checkNames[T any](path, field string, items []T, nameOf func(T) string) error {
	seen := map[string]bool{}
	for i, item := range items {
		name := nameOf(item)
		if name == "" {
			return fmt.Errorf("%s: entry %d of its list has no %s", path, i+1, field)
		} else if seen[name] {
			return fmt.Errorf("%s: two entries have the %s %.200q; delete one", path, field, name)
		}
		seen[name] = true
	}
	return nil
}

func (d *dynsec) placeOf(kind, name string) string {
	return fmt.Sprintf("%s, %s %.200q", d.path, kind, name)
}

func (d *dynsec) defaultsPlace() string { return d.path + ", defaultACLAccess" }

func (d *dynsec) noteDefaults(anonymousGroup string) {
	const advice = "roles bind only accounts; if anonymous clients or other users can get in, give the broker an acl-file for them, or they may do everything"
	if anonymousGroup == "" {
		d.note(Open, d.path, advice)
	} else {
		d.note(Open, d.placeOf("anonymousGroup", anonymousGroup), "anonymous clients do not get the roles of this group: "+advice)
	}
	if !d.defaults.Unsubscribe {
		d.note(Changed, d.defaultsPlace(), "a client may always unsubscribe")
	}
}

// priority gives a link's, as Mosquitto reads it.
func (d *dynsec) priority(given *int32) int32 {
	switch {
	case given == nil:
		return -1
	case d.is21:
		return min(max(*given, -maxPriority), maxPriority)
	}
	return *given
}

// findRoles returns the roles in the order in which Mosquitto asks them.
func (d *dynsec) findRoles(links []dynsecLink, place string) (roles []*pluginRole) {
	priorities := map[*pluginRole]int32{}
	for _, link := range links {
		role := d.roles[link.RoleName]
		if _, repeated := priorities[role]; role == nil {
			d.note(Doubtful, place, fmt.Sprintf("the file has no role %.200q, so it is skipped, as it is in Mosquitto", link.RoleName))
		} else if !repeated {
			roles, priorities[role] = append(roles, role), d.priority(link.Priority)
		}
	}
	slices.SortFunc(roles, func(a, b *pluginRole) int {
		return cmp.Or(cmp.Compare(priorities[b], priorities[a]), cmp.Compare(a.name, b.name))
	})
	return roles
}

// A membership is a client's place in a group.
type membership struct {
	group    string
	priority int32
	roles    []*pluginRole
}

// readGroups returns each client's groups, in the order in which Mosquitto asks them.
func (d *dynsec) readGroups(groups []dynsecGroup) map[string][]membership {
	groupsOf := map[string][]membership{}
	for _, group := range groups {
		roles := d.findRoles(group.Roles, d.placeOf("group", group.GroupName))
		for _, member := range group.Clients {
			if others := groupsOf[member.Username]; len(others) == 0 || others[len(others)-1].group != group.GroupName {
				groupsOf[member.Username] = append(others, membership{group.GroupName, d.priority(member.Priority), roles})
			}
		}
	}
	for _, memberships := range groupsOf {
		slices.SortFunc(memberships, func(a, b membership) int {
			return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.group, b.group))
		})
	}
	return groupsOf
}

// rolesFor returns the roles of an account whose client has these, in this order.
func (d *dynsec) rolesFor(listed []*pluginRole) []string {
	var roles []*pluginRole
	var names, converted []string
	seen := map[*pluginRole]bool{}
	for _, role := range listed {
		if !seen[role] { // it has had its say
			seen[role] = true
			roles, names, converted = append(roles, role), append(names, role.name), append(converted, role.becomes...)
		}
	}
	key := fmt.Sprintf("%q", names)
	if known, found := d.lists[key]; found {
		return known
	}
	if len(roles) == 0 {
		converted = d.addRole(defaultsRole, d.rightsOf())
	} else if len(roles) > 1 {
		var each []rights
		for _, role := range roles {
			each = append(each, role.alone)
		}
		if inOrder := d.rightsOf(roles...); len(converted) > account.MaxRolesEach || !d.same(inOrder, together(each...)) {
			converted = d.addRole(strings.Join(names, "+"), inOrder)
			d.note(Changed, d.placeOf("roles", strings.Join(names, ", ")), fmt.Sprintf("held together, these roles would mean something else than in Mosquitto, or be too many, so their clients get %q instead", converted))
		}
	}
	d.lists[key] = converted
	return converted
}

// loginOf gives an account that lacks only its roles.
func (d *dynsec) loginOf(client dynsecClient, place string) account.Account {
	login := account.Account{Disabled: client.Disabled}
	if client.ClientID != nil {
		login.ClientID = *client.ClientID
		if account.CheckName(login.ClientID) != nil {
			login.ClientID, login.Disabled = "", true
			d.note(Narrower, place, "the account is disabled, since its clientid is empty, too long, or has a stray space or control character")
		}
	}
	var hash string
	switch {
	case client.EncodedPassword != nil:
		hash = *client.EncodedPassword
	case client.Password != "":
		hash = fmt.Sprintf("$7$%d$%s$%s", client.Iterations, client.Salt, client.Password)
	default:
		d.note(Changed, place, "it has no password; its roles hold when a certificate, a JWT or the hook proves the name")
		return login
	}
	if _, err := auth.NewAccount(account.Account{Hash: hash}); err != nil || hash == "" {
		d.note(Narrower, place, "the account gets no password, since its hash cannot be used; set one with heirmq accounts passwd")
	} else {
		login.Hash = hash
	}
	return login
}
