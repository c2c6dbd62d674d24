package mosquitto

import (
	"path"
	"slices"
	"strings"
)

// fileOptions gives, for each plugin that HeirMQ can stand in for, the option that names
// its file. The two of Mosquitto 2.1 do what the broker's options of those names do.
var fileOptions = map[string]string{
	"mosquitto_password_file":    "password_file",
	"mosquitto_acl_file":         "acl_file",
	"mosquitto_dynamic_security": accountsOption,
}

// openPlugins come with Mosquitto 2.1 and keep nobody out, so a listener is as
// safe without them.
var openPlugins = map[string]string{
	"mosquitto_persist_sqlite":  "HeirMQ has a store of its own, and does not read this plugin's database",
	"mosquitto_sparkplug_aware": "Sparkplug's birth messages are not published again under $sparkplug/certificates",
}

// A plugin is a library that the files load.
type plugin struct {
	start option
	// name is the one from plugin_load. kind is the library's, with no folder or ending.
	name, kind string
	// file is set for a kind in fileOptions, under the name of that option.
	file option
}

// A pluginUse puts a plugin in charge of one listener, or of all.
type pluginUse struct {
	*plugin
	line       option
	everywhere bool
	// listener is the line that starts it, and is not given for the default listener.
	listener option
}

// plugins gathers the lines about plugins.
type plugins struct {
	loaded []*plugin
	uses   []pluginUse
	// current is, by stretch, the one that a plugin_opt_ line is for.
	current map[int]*plugin
}

// takePluginLine reports whether o is about a plugin, and so is dealt with. above
// is the listener line above it.
func (t *translation) takePluginLine(o, above option) (taken bool, err error) {
	all := &t.plugins
	use := pluginUse{line: o, listener: above}
	switch o.name {
	case "plugin_load":
		name, library := cutWord(o.value)
		all.load(o, name, library)
		return true, nil
	case "plugin", "auth_plugin", "global_plugin":
		use.plugin = all.load(o, "", o.value)
		use.everywhere = o.name == "global_plugin" || !t.perListener()
	case "plugin_use":
		at := slices.IndexFunc(all.loaded, func(p *plugin) bool { return p.name == o.value })
		if at < 0 {
			return true, o.errorf("no plugin_load above it has the name %.80q", o.value)
		}
		use.plugin, all.current[o.stretch] = all.loaded[at], all.loaded[at]
	default:
		return t.takePluginFile(o)
	}
	all.uses = append(all.uses, use)
	return true, nil
}

func (all *plugins) load(start option, name, library string) *plugin {
	kind, _, _ := strings.Cut(path.Base(strings.ReplaceAll(library, `\`, "/")), ".")
	p := &plugin{start: start, name: name, kind: kind}
	all.loaded, all.current[start.stretch] = append(all.loaded, p), p
	return p
}

func (t *translation) takePluginFile(o option) (taken bool, err error) {
	p := t.plugins.current[o.stretch]
	if p == nil || o.value == "" {
		return false, nil
	}
	name := fileOptions[p.kind]
	if name == "" || o.name != "plugin_opt_"+name && o.name != "auth_opt_"+name {
		return false, nil
	}
	err = t.makeAbsolute(&o)
	p.file, p.file.name = o, name
	return true, err
}

// guards reports whether the plugin may keep clients out in a way that HeirMQ cannot.
func (p *plugin) guards() bool { return !p.file.given() && openPlugins[p.kind] == "" }

// notePlugins tells of those that are not carried over.
func (t *translation) notePlugins(listeners []listener) {
	for _, p := range t.plugins.loaded {
		used := slices.ContainsFunc(listeners, func(l listener) bool {
			return slices.ContainsFunc(l.plugins, func(use pluginUse) bool { return use.plugin == p })
		})
		switch {
		case openPlugins[p.kind] != "":
			t.note(Omitted, p.start, openPlugins[p.kind])
		case !used && p.name == "":
			t.note(Looser, p.start, stray)
		case !used:
			t.note(Omitted, p.start, "no listener has a plugin_use for it")
		case p.guards():
			t.note(Closed, p.start, noPlugins)
		}
	}
}

// usePlugins gives the listener the files of its plugins, as if its options named them.
func (l *listener) usePlugins(uses []pluginUse) {
	for _, use := range uses {
		if !use.everywhere && use.listener != l.options["listener"] {
			continue
		}
		l.plugins = append(l.plugins, use)
		if use.file.given() && !l.options[use.file.name].given() {
			l.options[use.file.name] = use.file
		}
	}
}

// pluginObstacle is the part of obstacle that is about plugins.
func (l listener) pluginObstacle() string {
	for _, use := range l.plugins {
		if use.guards() {
			return "it relies on " + use.line.name + " (" + use.line.place() + ")"
		}
		if first := l.options[use.file.name]; use.file.given() && first.value != use.file.value {
			return "it has more than one " + first.name + " (" + first.place() + " and " + use.file.place() + "), and HeirMQ takes one"
		}
	}
	return ""
}
