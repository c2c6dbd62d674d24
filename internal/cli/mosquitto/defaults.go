package mosquitto

import "slices"

// noteDefaults tells where the brokers differ though the files say nothing.
// Those that depend on a limit or on the listeners are noted where these are carried.
func (t *translation) noteDefaults(kept []listener) {
	unlessGiven := func(effect Effect, name, why string) {
		if !t.broker[name].given() && !slices.ContainsFunc(kept, func(l listener) bool { return l.options[name].given() }) {
			t.note(effect, option{name: name}, why)
		}
	}
	unlessGiven(Looser, "user", "Mosquitto gives up root; "+rules["user"].why)
	unlessGiven(Changed, "allow_duplicate_messages", rules["allow_duplicate_messages"].why)
	unlessGiven(Changed, "max_inflight_messages", "Mosquitto sends a client 20 messages before it waits for an acknowledgement; "+
		"HeirMQ sends up to max-in-flight, which a small device may need lowered")
	unlessGiven(Changed, "max_topic_alias", "Mosquitto allows 10; HeirMQ allows max-topic-aliases, and uses aliases itself if a client offers them")
	if slices.ContainsFunc(kept, func(l listener) bool { return l.access.acl != "" || l.access.accounts }) {
		unlessGiven(Looser, "check_retain_source", rules["check_retain_source"].why)
	}
	if slices.ContainsFunc(kept, func(l listener) bool { return l.access.checksLogins() }) {
		t.note(Changed, option{name: "client ids"}, "a user cannot take over the session of another, unless sessions-across-users is set")
	}
}
