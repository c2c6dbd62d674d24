package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// fileFlag names the file, so it is a flag and a variable but not a setting.
const fileFlag = "config"

// A Loader builds a Config from flags, the environment and a file. It keeps
// the flags as typed, so that a reload can lay them over a changed file.
type Loader struct {
	file  string
	flags map[string]*flagTexts
}

// NewLoader adds --config and a flag for each setting to flags.
func NewLoader(flags *pflag.FlagSet) *Loader {
	loader := &Loader{flags: map[string]*flagTexts{}}
	flags.StringVar(&loader.file, fileFlag, "", "TOML `FILE` of settings")
	for _, s := range new(Config).settings() {
		loader.flags[s.name] = &flagTexts{placeholder: s.value.placeholder, repeatable: s.value.kind == kindList}
		flag := flags.VarPF(loader.flags[s.name], s.name, "", s.help)
		flag.DefValue = s.defaultText
		if s.value.kind == kindBoolean {
			flag.NoOptDefVal = "true"
		}
	}
	return loader
}

// Load is Read, and returns only a valid Config.
func (l *Loader) Load(environ []string) (Config, error) {
	c, err := l.Read(environ)
	if err = cmp.Or(err, c.Validate()); err != nil {
		return Config{}, err
	}
	return c, nil
}

// File is the path of the settings' file; empty if there is none.
func (l *Loader) File(environ []string) string {
	return cmp.Or(l.file, newEnvironment(environ)[variableName(fileFlag)])
}

// Read reads the file afresh. A flag beats a variable of environ, which has the
// form of [os.Environ], and that beats the file. An error says where the bad value
// came from. The settings may still contradict each other.
func (l *Loader) Read(environ []string) (Config, error) {
	c := Default()
	settings := c.settings()
	variables := newEnvironment(environ)

	if path := l.File(environ); path != "" {
		if err := c.applyFile(path); err != nil {
			return Config{}, err
		}
	}
	if err := variables.apply(settings); err != nil {
		return Config{}, err
	}
	for _, s := range settings {
		if texts := l.flags[s.name].texts; len(texts) > 0 {
			if err := s.assign(texts, ""); err != nil {
				return Config{}, fmt.Errorf("--%s: %w", s.name, err)
			}
		}
	}
	return c, nil
}

// flagTexts is a [pflag.Value] that only remembers what it was given.
type flagTexts struct {
	placeholder string
	repeatable  bool
	texts       []string
}

func (f *flagTexts) Set(text string) error {
	if !f.repeatable {
		f.texts = nil
	}
	f.texts = append(f.texts, text)
	return nil
}

func (f *flagTexts) String() string { return strings.Join(f.texts, ",") }

// Type is "bool" for a switch, which makes pflag's help show no value for it.
func (f *flagTexts) Type() string { return cmp.Or(f.placeholder, "bool") }
