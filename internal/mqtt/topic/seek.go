package topic

import "strings"

// Seek lets a scan of names in byte order jump over those that a filter cannot
// match. Given a name that does not match, it returns a greater string below
// which nothing further matches, or false if nothing further matches at all.
func Seek(filter, name string) (next string, ok bool) {
	if first, _, _ := cut(filter); system(name) && wildcard(first) {
		return "%", true // the byte after '$'
	}
	for rest := name; ; {
		parent := name[:len(name)-len(rest)]
		want, filterRest, filterMore := cut(filter)
		level, nameRest, nameMore := cut(rest)
		switch {
		case want != "+" && want != level:
			return seekLevel(parent, want, name)
		case !nameMore:
			return name + "\x00", true
		case !filterMore:
			return pastChildren(parent + level), true
		}
		filter, rest = filterRest, nameRest
	}
}

// seekLevel moves to the names under parent whose next level is want. They lie
// in two stretches, since a sibling such as "a-b" sorts between "a" and "a/b".
func seekLevel(parent, want, name string) (next string, ok bool) {
	switch exact := parent + want; {
	case name < exact:
		return exact, true
	case name < exact+"/":
		return exact + "/", true
	}
	return pastChildren(strings.TrimSuffix(parent, "/")), parent != ""
}

// pastChildren is the least string above every name that starts with name + "/".
func pastChildren(name string) string { return name + "0" }
