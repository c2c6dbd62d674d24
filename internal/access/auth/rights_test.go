package auth

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// An aclCase is a row of the table that the end-to-end tests also put to a
// running broker and to Mosquitto.
type aclCase struct {
	Client, User, Topic string
	// Rights holds r and w.
	Rights string
}

func fileRights(policy *Policy, c aclCase) (granted string) {
	for _, a := range []Action{Read, Write} {
		if policy.Rights(c.Client, c.User).Check(a, c.Topic) == Allow {
			granted += a.String()[:1]
		}
	}
	return granted
}

func TestACLFilesAsPeopleSaveThem(t *testing.T) {
	var cases []aclCase
	check(t, json.Unmarshal(must(os.ReadFile("testdata/sample_cases.json")), &cases))
	sampleACL := string(must(os.ReadFile("testdata/sample.acl")))
	forms := savedForms(sampleACL)
	forms["tabs"] = strings.NewReplacer("topic ", "topic\t", "pattern ", "pattern\t", "read ", "read\t", "user ", "user\t").Replace(sampleACL)
	forms["Latin-1 comments and padding"] = "# caf\xe9\n" + sampleACL + "\x1a\x00\x00"
	forms["CR"] = strings.ReplaceAll(sampleACL, "\n", "\r")
	// A no-break space is part of a name, as in Mosquitto, so ann would miss her denials.
	expectLoadError(t, Settings{ACLFile: writeFile(t, forms["trailing spaces"])}, ":5: ", "no-break space")
	forms["trailing spaces"] = strings.ReplaceAll(forms["trailing spaces"], "\u00a0", "")
	for form, saved := range forms {
		policy := load(t, Settings{ACLFile: writeFile(t, saved)})
		for _, c := range cases {
			if got := fileRights(policy, c); got != c.Rights {
				t.Errorf("%s: %+v: got %q", form, c, got)
			}
		}
	}
}

func TestNoACLAllowsEverythingAndAnEmptyOneNothing(t *testing.T) {
	rights := load(t, Settings{}).Rights("c", "ann")
	if rights != nil || rights.Check(Write, "a") != Allow || rights.CheckFile(Read, "a") != Allow || rights.CheckFilter("#") != Allow {
		t.Error("a client is restricted with no ACL")
	}
	receive(t, startAwait(rights, Read, "a"))

	rights = load(t, Settings{ACLFile: writeFile(t, "# nothing yet\n")}).Rights("c", "")
	if rights.Check(Write, "a") != Deny || rights.Check(Read, "a") != Deny || rights.CheckFilter("#") != Deny {
		t.Error("an empty file allows something")
	}
	receive(t, startAwait(rights, Read, "a"))
}

func TestAWrongACLLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"Topic read a":         "expected user, topic or pattern",
		"ann:$7$101$hunter2":   "expected user, topic or pattern",
		"user":                 "nothing follows",
		"pattern  ":            "nothing follows",
		"topic subscribe a":    `"subscribe" is not read`,
		"topic hall one/a":     "a space in it",
		"topic read a/#/b":     "last level",
		"pattern read %c+":     "whole level",
		"topic deny caf\xe9/#": "UTF-8",
		"topic raed #":         `"raed" is not read`,
		"topic read #/a":       "last level",

		"topic deny\u00a0plant/+/secret": `a no-break space (U+00A0) is next to "deny"`,
		"topic deny \u00a0a":             `(U+00A0) is next to "deny"`,
		"topic\u00a0deny a":              `(U+00A0) is next to "topic"`,
		"topic deny\xa0a":                "not UTF-8",
		"topic deny a\x7f":               "(U+007F)",
		"topic deny write a":             "one access word",
		"topic read deny a":              "one access word",
		"topic deny a ; why":             "a comment must",
		"pattern deny %c // why":         "a comment must",
		`topic read "a/#"`:               "the filter is in quotes",
		"# note\rtopic deny a":           "lone CR",
		"topic read a\ruser bob":         "lone CR",
		"\x00topic deny a":               "NUL",
		"\x1auser bob":                   "Ctrl-Z",
		"pattern readwrite\u3000a b":     `an unusual space (U+3000) is next to "readwrite"`,
		"topic deny\u200ba":              `an invisible character (U+200B) is next to "deny"`,
		"topic \u2060deny a":             `(U+2060) is next to "topic"`,
		"\ufeffuser ann":                 `(U+FEFF) is next to "user"`,
		"user\u202fann":                  `(U+202F) is next to "user"`,
		"user ann\u200e":                 "the user ends with an invisible character (U+200E)",
		"topic deny a\u200b":             "the filter ends with an invisible",

		`topic deny "plant/a/secret"`: "the filter is in quotes",
		`topic deny "a`:               "the filter is in quotes",
		"topic deny “a/#”":            "the filter is in quotes",
		"pattern deny 'a/%c'":         "the filter is in quotes",
		"topic deny `a`":              "the filter is in quotes",
		`topic "hall one/a"`:          "the filter is in quotes",
		"user ‘ann’":                  "the user is in quotes",
		"user „ann“":                  "the user is in quotes",
		"user « ann »":                "the user is in quotes",

		"user ann # operator":     "a comment must",
		"user ann\t#operator":     "a comment must",
		"user ann\u00a0#":         "a comment must",
		"user # nobody":           "a comment must",
		"topic deny a # why":      "a comment must",
		"topic a # why":           "a comment must",
		"topic read # # all":      "a comment must",
		"topic read # all":        "a comment must",
		"pattern read %c/# #mine": "a comment must",

		"topic " + strings.Repeat("a/", maxRuleLevels): "limit",
	} {
		path := writeFile(t, "# rules\r\npattern a/#\r\n"+line+"\r\ntopic deny a/b\r\n")
		if message := expectLoadError(t, Settings{ACLFile: path}, path+":3: ", want); strings.Contains(message, "hunter2") {
			t.Errorf("%q quotes a secret", message)
		}
	}
}

func TestASlipThatOnlyNarrowsAccessIsAWarning(t *testing.T) {
	for _, c := range []struct{ text, want, user, topic string }{
		{"user ann # operator\ntopic a\ntopic deny b", "a comment must", "ann # operator", "a"},
		{"user \"ann\"\ntopic a\npattern read b", "in quotes", `"ann"`, "a"},
		{"user ann\u00a0\ntopic a", "no-break space", "ann\u00a0", "a"},
		{"user ann\xe9\ntopic a\ntopic deny b\nuser bob\ntopic b", "not UTF-8", "bob", "b"},
		{"pattern read 'a'", "in quotes", "ann", "'a'"},
		{"pattern read a ; why", "a comment must", "ann", "a ; why"},
		{"pattern read write a", "one access word", "ann", "write a"},
		{"pattern read\u00a0a", "no-break space", "ann", "read\u00a0a"},
		{"pattern read a\u00a0", "no-break space", "ann", "a\u00a0"},
		{"pattern read\ta", "a tab", "ann", "read\ta"},
		{"pattern read a\xa0\npattern b", "not UTF-8", "ann", "b"},
		{"# note\rpattern a\npattern b", "lone CR", "ann", "b"},
		{"pattern deny\ta\npattern #", "denial holds", "ann", "b"},
		{"pattern deny a\u00a0\npattern #", "denial holds", "ann", "b"},
	} {
		path := writeFile(t, c.text+"\n")
		policy, logged := loadLogged(t, Settings{ACLFile: path})
		if policy.Rights("c", "ann").Check(Read, "a") != Deny || policy.Rights("c", c.user).Check(Read, c.topic) != Allow {
			t.Errorf("%q: ann may read a, or %q may not read %q", c.text, c.user, c.topic)
		}
		if log := logged(); !strings.Contains(log, "file="+path+" line=1 ") || !strings.Contains(log, c.want) {
			t.Errorf("%q: the log is %q, want %q", c.text, log, c.want)
		}
	}
}

func TestRulesAfterANULFallToNobody(t *testing.T) {
	const text = "user ann\ntopic a/#\n\x00\x00\x00r bob\ntopic b\n"
	policy, logged := loadLogged(t, Settings{ACLFile: writeFile(t, text)})
	if rights := policy.Rights("c", "ann"); rights.Check(Read, "a") != Allow || rights.Check(Read, "b") != Deny {
		t.Error("ann has lost her own rule, or has bob's")
	}
	if log := logged(); !strings.Contains(log, "line=3 ") || !strings.Contains(log, "NUL") {
		t.Errorf("the log is %q", log)
	}
	path := writeFile(t, text+"user ann\ntopic deny a/secret\n")
	expectLoadError(t, Settings{ACLFile: path}, path+":6: ", "NUL byte on line 3")
}

func TestADenialMayNotMissAUserWhoHasAnotherBlock(t *testing.T) {
	for sound, doubtful := range map[string]string{"ann": "ann # again", "bob": "'bob'", "zoë": "zo\xeb"} {
		path := writeFile(t, "user "+doubtful+"\ntopic deny a/b\nuser "+sound+"\ntopic a/#\n")
		expectLoadError(t, Settings{ACLFile: path}, path+":1: ", "would miss the user")
	}
}

func TestTheFirstLineThatNamesUsersIsFound(t *testing.T) {
	for text, want := range map[string]int{
		"topic a/%u\npattern %c\n# user ann\n": 0,
		"topic a\n\nuser ann\nuser bob\n":      3,
		"pattern %c\npattern deny %u\nuser a":  2,
	} {
		if got := must(readACLFile(writeFile(t, text), slog.New(slog.DiscardHandler))).lineThatNamesUsers(); got != want {
			t.Errorf("%q: got line %d, want %d", text, got, want)
		}
	}
}

func TestUnusualNamesKeepTheirMeaning(t *testing.T) {
	for _, c := range []struct{ user, rule, topic string }{
		{"ann#1", "read #", "a"},
		{"#1", "#", "a"},
		{"'t Hart", "read 's-Hertogenbosch/#", "'s-Hertogenbosch/a"},
		{`ann "the boss"`, `read pipes/5"`, `pipes/5"`},
		{"zoë\u00a0berg", "hall\u00a0one/a", "hall\u00a0one/a"},
		{"user", "reader\u00a0one", "reader\u00a0one"},
		{"ann", "read deny\u00a0list", "deny\u00a0list"},
		{"ann", `read "a"/b c/#`, `"a"/b c`},
	} {
		policy := load(t, Settings{ACLFile: writeFile(t, "user "+c.user+"\ntopic "+c.rule+"\n")})
		if policy.Rights("c", c.user).Check(Read, c.topic) != Allow {
			t.Errorf("%q: the topic cannot be read", c)
		}
	}
}

type modelRule struct{ keyword, access, filter string }

// modelAllows is the slow and obvious reading of one user's rules and the patterns.
func modelAllows(rules []modelRule, clientID, user string, a Action, name string) bool {
	for _, keyword := range []string{"topic", "pattern"} {
		allowed := false
		for _, rule := range rules {
			filter, widens := rule.filter, false
			usesClient, usesUser := strings.Contains(filter, "%c"), strings.Contains(filter, "%u")
			if keyword == "pattern" {
				if strings.ContainsAny(clientID+user, "+#") || usesUser && user == "" {
					continue
				}
				widens = usesClient && strings.Contains(clientID, "/") || usesUser && strings.Contains(user, "/") ||
					name[0] == '$' && filter[0] != '$'
				filter = strings.NewReplacer("%c", clientID, "%u", user).Replace(filter)
			}
			if rule.keyword != keyword || !topic.Match(filter, name) {
				continue
			}
			if rule.access == "deny" {
				return false
			}
			allowed = allowed || !widens && strings.Contains(rule.access, a.String())
		}
		if allowed {
			return true
		}
	}
	return false
}

func TestRulesAgreeWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	newFilter := func(levels ...string) string {
		filter := pick(levels...)
		if random.IntN(3) > 0 {
			filter += "/" + pick(levels...)
		}
		if filter == "" || random.IntN(12) == 0 {
			return "#"
		}
		return filter + pick("", "/#")
	}
	// Every level that a rule can hold and one that none can, one level deeper than any rule.
	levels := []string{"", "a", "b", "ab", "$", "other"}
	names := slices.Clone(levels)
	for i := 0; strings.Count(names[i], "/") < 3; i++ {
		for _, level := range levels {
			names = append(names, names[i]+"/"+level)
		}
	}
	names = names[1:]

	for range 250 {
		clientID, user := pick("a", "b", "ab", "$", "a/b", "+"), pick("", "a", "b", "b")
		var rules []modelRule
		text := ""
		if user != "" {
			text = "topic #\nuser " + user + "\n"
		}
		for range 1 + random.IntN(8) {
			rule := modelRule{"topic", pick("read", "write", "readwrite", "deny", "deny"), newFilter("", "a", "b", "ab", "$", "+", "+")}
			if random.IntN(2) == 0 {
				rule.keyword, rule.filter = "pattern", newFilter("a", "ab", "$", "+", "+", "%c", "%u")
				if user == "b" {
					rule.filter = strings.Replace(rule.filter, "ab", "a%u", 1)
				}
			}
			rules = append(rules, rule)
			text += fmt.Sprintln(rule.keyword, rule.access, rule.filter)
		}
		rights := load(t, Settings{ACLFile: writeFile(t, text)}).Rights(clientID, user)

		var readable []string
		for _, name := range names {
			a := Action(random.IntN(2))
			if got := rights.Check(a, name); (got == Allow) != modelAllows(rules, clientID, user, a, name) {
				t.Fatalf("client %q, user %q, %v %q: got %v from\n%s", clientID, user, a, name, got, text)
			}
			if rights.Check(Read, name) == Allow {
				readable = append(readable, name)
			}
		}
		for range 60 {
			filter := newFilter("", "a", "b", "ab", "$", "other", "+", "+", "+")
			want := slices.ContainsFunc(readable, func(name string) bool { return topic.Match(filter, name) })
			if got := rights.CheckFilter(filter); (got == Allow) != want {
				t.Fatalf("client %q, user %q, filter %q: got %v from\n%s", clientID, user, filter, got, text)
			}
		}
	}
}

func TestDenialsCanCoverAFilterTogether(t *testing.T) {
	const rules = "topic read a/#\ntopic deny a\ntopic deny a/+\n"
	for text, want := range map[string]Verdict{rules: Allow, rules + "topic deny a/+/+/#\n": Deny} {
		if got := load(t, Settings{ACLFile: writeFile(t, text)}).Rights("c", "").CheckFilter("#"); got != want {
			t.Errorf("got %v from\n%s", got, text)
		}
	}
}

// manyRules gives rights under count rules of one form, and a topic that the last allows.
func manyRules(t testing.TB, form string, count int) (*Rights, string) {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, form+"\n", i)
	}
	_, filter := cutWord(fmt.Sprintf(form, count-1), " ")
	name := strings.NewReplacer("%c", "pump-7", "+", "hall", "#", "temperature").Replace(filter)
	return load(t, Settings{ACLFile: writeFile(t, text.String())}).Rights("pump-7", ""), name
}

func ruleForms() map[string]string {
	return map[string]string{
		"topic":            "topic site/%d/+/#",
		"pattern":          "pattern site/%d/%%c/#",
		"pattern in level": "pattern site/%d-%%c/#",
	}
}

func TestCheckAllocatesNothing(t *testing.T) {
	for _, form := range ruleForms() {
		rights, name := manyRules(t, form, 1000)
		if allocations := testing.AllocsPerRun(10, func() {
			if rights.Check(Read, name) != Allow || rights.Check(Write, "site/x") != Deny {
				t.Errorf("%s: wrong verdict", form)
			}
		}); allocations != 0 {
			t.Errorf("%s: %v allocations", form, allocations)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for kind, form := range ruleForms() {
		for _, count := range []int{1, 1000, 100_000} {
			b.Run(fmt.Sprint(kind, "/", count), func(b *testing.B) {
				rights, name := manyRules(b, form, count)
				for b.Loop() {
					if rights.Check(Read, name) != Allow {
						b.Fatal("denied")
					}
				}
			})
		}
	}
}
