package config

import "slices"

// Files lists, once each, the files that a start or a reload reads: those of every
// setting that names one, the listeners' and the bridges' own too. The settings must be valid.
func (c Config) Files() (paths []string) {
	all := []Config{c}
	for _, e := range c.Effective() {
		all = append(all, e.Config)
	}
	for _, cfg := range all {
		for _, s := range cfg.settings() {
			if s.value.file != nil && *s.value.file != "" {
				paths = append(paths, *s.value.file)
			}
		}
	}
	for _, bridge := range c.Bridges {
		for _, path := range bridge.Files() {
			if *path != "" {
				paths = append(paths, *path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
