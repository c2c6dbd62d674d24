package config

import "github.com/heirmq/heirmq/internal/spelling"

// Nearest returns the setting that a mistyped name most likely means.
func Nearest(name string) (nearest string, found bool) {
	var names []string
	for _, s := range new(Config).settings() {
		names = append(names, s.name)
	}
	return spelling.Nearest(name, names)
}
