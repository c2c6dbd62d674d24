package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const variablePrefix = "HEIRMQ_"

// An environment maps HeirMQ's variables to their values. It leaves out empty
// ones, which is how container tools pass on a variable that was never set.
type environment map[string]string

func newEnvironment(environ []string) environment {
	variables := environment{}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		if text = strings.TrimSpace(text); text != "" && strings.HasPrefix(name, variablePrefix) {
			variables[name] = text
		}
	}
	return variables
}

func variableName(settingName string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(settingName, "-", "_"))
}

func (e environment) apply(settings []setting) error {
	for _, s := range settings {
		variable := variableName(s.name)
		text, given := e[variable]
		if !given {
			continue
		}
		texts := []string{text}
		if s.name == "listen" {
			texts = splitListeners(text)
		} else if s.value.kind == kindList {
			texts = strings.Split(text, ",")
		}
		if err := s.assign(texts, ""); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// A Misspelling is an environment variable that sets nothing, but nearly does.
type Misspelling struct {
	// Given is the variable's name.
	Given string
	// Meant is the name that it resembles.
	Meant string
}

// Misspellings lists the likely typos in environ. An unknown variable cannot
// be an error: Kubernetes adds HEIRMQ_PORT and more for a service of that name.
func Misspellings(environ []string) []Misspelling {
	var misspellings []Misspelling
	for _, variable := range slices.Sorted(maps.Keys(newEnvironment(environ))) {
		near, found := Nearest(strings.TrimPrefix(variable, variablePrefix))
		if found && variableName(near) != variable {
			misspellings = append(misspellings, Misspelling{Given: variable, Meant: variableName(near)})
		}
	}
	return misspellings
}
