package mosquitto

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/config"
)

// accountsOption is the option of the dynamic-security plugin that names its clients and roles.
const accountsOption = "config_file"

// The plugin gives a client that it does not know no rights, while HeirMQ gives one that has
// no account those of the ACL file, and all if there is none. So such a listener gets a file
// that grants nothing, which lies beside the settings.
const (
	EmptyACLFile = "heirmq-no-account.acl"
	EmptyACL     = "# The rights of clients that have no account. With no lines here, they have none.\n" +
		"# A line such as \"topic read public/#\" grants one to anonymous clients.\n"
)

// accountsFile returns the line that names the file of the listener's dynamic-security plugin.
func (l listener) accountsFile() option {
	for _, use := range l.plugins {
		if use.file.name == accountsOption {
			return use.file
		}
	}
	return option{}
}

// useAccounts puts accounts in the place of the listener's dynamic-security plugin.
func (l *listener) useAccounts() {
	a := &l.access
	switch a.accounts = l.accountsFile().given(); {
	case !a.accounts:
	case a.acl != "":
		// The plugin is asked first, and may deny the anonymous what the file grants them.
		a.anonymous = false
	case a.anonymous || a.passwords != "" || a.byCertificate:
		a.acl = EmptyACLFile
	}
}

// accountsObstacle keeps the clients of one file from the listeners of another.
func (l listener) accountsObstacle(earlier []listener) string {
	for _, other := range earlier {
		if own, first := l.accountsFile(), other.accountsFile(); own.given() && first.given() && own.value != first.value {
			return "its plugin has another file than that of " + other.url + ", and HeirMQ has one set of accounts"
		}
	}
	return ""
}

// carryAccounts turns the operators' server on if a listener takes accounts, since nothing
// else can make them, and tells the operator what is left to do.
func (t *translation) carryAccounts(kept []listener) {
	for _, l := range kept {
		if !l.access.accounts {
			continue
		}
		command := "heirmq accounts import --dynamic-security " + shellWord(l.accountsFile().value)
		if t.HTTP = operatorsAddress(kept); t.HTTP != config.Default().HTTP {
			command += " --server http://" + t.HTTP
		}
		t.note(Changed, l.accountsFile(), "accounts take the plugin's place, and are changed with heirmq accounts, not through $CONTROL; "+
			"there are none until you start the broker and run: "+command)

		switch own := l.options["acl_file"]; {
		case l.access.acl == EmptyACLFile:
			t.NeedsEmptyACL = true
			t.note(Changed, l.accountsFile(), "a client that gets in without an account has the rights in "+EmptyACLFile+", beside the settings, "+
				"which grants nothing; put there what the plugin gave anonymous clients")
		case own.given():
			t.note(Changed, own, "it holds only for users who have no account; Mosquitto also asked it wherever the plugin had no answer")
			if allow := anonymousOption(l.options); allow.isOn() && !l.access.byCertificate {
				t.note(Changed, allow, l.url+" refuses anonymous clients, since the plugin may have denied them what the acl_file grants; "+
					"if it did not, give that listener allow-anonymous=true")
			}
		}
	}
}

// operatorsAddress is the usual one, unless a listener has that port, as one for WebSocket often does.
func operatorsAddress(kept []listener) string {
	port := 8080
	for slices.ContainsFunc(kept, func(l listener) bool { return l.port == strconv.Itoa(port) }) {
		port++
	}
	return "127.0.0.1:" + strconv.Itoa(port)
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

// shellWord quotes a path, so that a command can be pasted as it is.
func shellWord(path string) string {
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
