// Notices prints the licence notices of the code that is linked into a binary. Run it
// in the checkout, and with the Go, that built the binary.
//
//	go run ./scripts/notices bin/heirmq
package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// The names of the files to carry. Of these, only a licence gives the right to use the code.
var (
	licenceName = regexp.MustCompile(`(?i)(^|[-_.])((un)?licen[cs]es?|copying)([-_.]|$)`)
	noticeName  = regexp.MustCompile(`(?i)(^|[-_.])(notices?|patents?|copyright|authors)([-_.]|$)`)
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: notices BINARY")
	}
	text, err := notices(os.Args[1])
	if err == nil {
		_, err = os.Stdout.WriteString(text)
	}
	if err != nil {
		log.Fatal("notices: ", err)
	}
}

// A component is a module, or Go's standard library.
type component struct {
	root string
	// folders has those of its linked packages, and all between them and root.
	folders map[string]bool
}

func notices(binary string) (string, error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "", err
	}
	components, err := linked(info)
	if err != nil {
		return "", err
	}
	for _, module := range info.Deps {
		if components[module.Path+" "+module.Version] == nil {
			return "", fmt.Errorf("%s holds %s %s, which this checkout does not link", binary, module.Path, module.Version)
		}
	}
	var text strings.Builder
	text.WriteString("HeirMQ includes the software that is listed here, under the terms that follow each name.\n")
	for _, name := range slices.Sorted(maps.Keys(components)) {
		fmt.Fprintf(&text, "\n======== %s ========\n", name)
		if err := components[name].write(&text); err != nil {
			return "", fmt.Errorf("%s: %w", name, err)
		}
	}
	return text.String(), nil
}

// linked lists the binary's packages again, since it records only its modules.
func linked(info *buildinfo.BuildInfo) (map[string]*component, error) {
	list := exec.Command("go", "list", "-deps", "-buildvcs=false", "-json=Dir,Standard,Module")
	list.Env, list.Stderr = os.Environ(), os.Stderr
	for _, setting := range info.Settings {
		if setting.Key == "-tags" {
			list.Args = append(list.Args, "-tags="+setting.Value)
		} else if strings.HasPrefix(setting.Key, "GO") || setting.Key == "CGO_ENABLED" {
			list.Env = append(list.Env, setting.Key+"="+setting.Value)
		}
	}
	list.Args = append(list.Args, info.Path)
	listed, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	// The Root that go list gives is sometimes another module's, for a package that Go vendors.
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	components := map[string]*component{}
	for packages := json.NewDecoder(bytes.NewReader(listed)); packages.More(); {
		var p struct {
			Dir      string
			Standard bool
			Module   struct {
				Path, Version, Dir string
				Main               bool
			}
		}
		if err := packages.Decode(&p); err != nil {
			return nil, err
		}
		name, root := p.Module.Path+" "+p.Module.Version, p.Module.Dir
		if p.Standard {
			name, root = "Go's standard library "+info.GoVersion, strings.TrimSpace(string(goRoot))
		} else if p.Module.Main {
			continue
		}
		if components[name] == nil {
			components[name] = &component{root: root, folders: map[string]bool{root: true}}
		}
		for folder := p.Dir; len(folder) > len(root); folder = filepath.Dir(folder) {
			components[name].folders[folder] = true
		}
	}
	return components, nil
}

func (c *component) write(out io.Writer) error {
	licensed := false
	for _, folder := range slices.Sorted(maps.Keys(c.folders)) {
		files, err := noticesIn(folder)
		if err != nil {
			return err
		}
		for _, file := range files {
			content, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			name, content := filepath.ToSlash(file[len(c.root)+1:]), bytes.TrimRight(content, " \r\n")
			first, _, _ := strings.Cut(name, "/")
			licensed = licensed || len(content) > 0 && licenceName.MatchString(first)
			if _, err := fmt.Fprintf(out, "\n-------- %s --------\n\n%s\n", name, content); err != nil {
				return err
			}
		}
	}
	if !licensed {
		return fmt.Errorf("there is no licence file in %s", c.root)
	}
	return nil
}

// noticesIn lists a folder's notices, with those that it keeps in a folder named LICENSES.
func noticesIn(folder string) (files []string, _ error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		switch {
		case entry.IsDir() && strings.EqualFold(name, "licenses"):
			inside, err := os.ReadDir(path)
			if err != nil {
				return nil, err
			}
			for _, file := range inside {
				if !file.IsDir() && filepath.Ext(file.Name()) != ".go" {
					files = append(files, filepath.Join(path, file.Name()))
				}
			}
		case !entry.IsDir() && filepath.Ext(name) != ".go" && (licenceName.MatchString(name) || noticeName.MatchString(name)):
			files = append(files, path)
		}
	}
	return files, nil
}
