package heirmq

import (
	"cmp"
	"reflect"
	"runtime/debug"
)

// moduleVersion is that of this module, whether it is the program or a part of one.
func moduleVersion() string {
	const unknown = "(devel)"
	if info, found := debug.ReadBuildInfo(); found {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == reflect.TypeFor[Broker]().PkgPath() {
				return cmp.Or(module.Version, unknown)
			}
		}
	}
	return unknown
}
