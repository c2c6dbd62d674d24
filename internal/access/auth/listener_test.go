package auth

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKeyFindsItsListenerAfterChanges(t *testing.T) {
	plc := ListenerSettings{URL: "plc", Place: "a plc", Port: "8884", Scheme: "mqtt", Options: "x"}
	plain := ListenerSettings{URL: "plain", Place: "a plain", Port: "1883", Scheme: "mqtt"}
	for name, test := range map[string]struct {
		from ListenerSettings
		// here has each listener's place, port, options and perhaps scheme; the first is the one to find.
		here []string
		want string
	}{
		"edited":                        {plc, []string{"a plc|8884|y", "a other|1|x"}, "a plc"},
		"given options":                 {plain, []string{"a plain|1883|y", "a other|1|"}, "a plain"},
		"other ports":                   {plc, []string{"b plc|8885|x", "b other|8886|y"}, "b plc"},
		"edited beside one like it was": {plain, []string{"b plain|1883|y", "b other|1|"}, "b plain"},
		"edited, with other ports":      {plain, []string{"b plain|1|y", "b web|2||ws"}, "undecided"},
		"same options twice":            {plc, []string{"b plc|8884|x", "b other|1|x"}, "b plc"},
		"edited on this node":           {plc, []string{"b plc|8884|y", "b other|1|"}, "b plc"},
		"two with that port":            {plc, []string{"b one|8884|y", "b two|8884|z"}, "undecided"},
		"removed":                       {plc, []string{"a plain|1883|"}, "undecided"},
		"removed, and no ACLs":          {plain, []string{"a plc|8884|x|mqtts"}, "global"},
	} {
		var settings Settings
		for _, text := range test.here {
			parts := append(strings.Split(text, "|"), "mqtt")
			own := ListenerSettings{URL: parts[0], Place: parts[0], Port: parts[1], Options: parts[2], Scheme: parts[3], Settings: new(Settings)}
			settings.Listeners = append([]ListenerSettings{own}, settings.Listeners...)
		}
		global, err := Load(settings, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		names := map[*Policy]string{global: "global", undecided(): "undecided"}
		for _, l := range global.listeners {
			names[l.policy] = l.url
		}
		if got := names[global.Of(test.from.key())]; got != test.want {
			t.Errorf("%s: found %q; want %q", name, got, test.want)
		}
		global.Close()
	}
	if got := undecided().Rights("c", "ann").Check(Read, "a"); got != Unavailable {
		t.Errorf("an unknown listener's verdict is %v", got)
	}
}

func TestAListenersKeyKeepsItsStoredForm(t *testing.T) {
	settings := ListenerSettings{Place: "a", Port: "mqtt:1883", Scheme: "mqtt", Options: "acl-file=b"}
	if got := settings.key(); got != 0xE325BEA2DE0196A4 {
		t.Errorf("got %#x", got)
	}
}

func TestNoTwoSchemesShareTheirPartOfAKey(t *testing.T) {
	seen := map[ListenerKey]string{}
	for _, scheme := range []string{"mqtt", "mqtts", "ws", "wss", "unix"} {
		key := (&ListenerSettings{Scheme: scheme}).key()
		if seen[key] != "" {
			t.Errorf("%s and %s do", seen[key], scheme)
		}
		seen[key] = scheme
	}
}

func TestListenersShareTheirFilesAndTheBoundsOnWork(t *testing.T) {
	passwords := filepath.Join(t.TempDir(), "passwords")
	if err := os.WriteFile(passwords, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	settings := Settings{PasswordFile: passwords, LoginHookURL: "http://127.0.0.1:1/never-called"}
	own := settings
	own.AllowAnonymous = true
	settings.Listeners = []ListenerSettings{{}, {Settings: &own}, {Settings: &own}}
	global, err := Load(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer global.Close()
	on := func(number uint32) *Policy { return global.On(&Channel{Listener: number}) }
	if on(1) != global || on(2) == global || on(2) != on(3) {
		t.Error("listeners do not have one Policy for each set of settings")
	}
	if p := on(2); p.hashing != global.hashing || p.passwords != global.passwords || p.loginHook != global.loginHook {
		t.Error("a listener has a pool, a file or a hook of its own")
	}
}
