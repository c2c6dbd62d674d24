package auth

import (
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

// readLines passes parse each line of a password or ACL file that says something.
func readLines(path string, parse func(line string, number int) error) error {
	text, err := textfile.Read(path, maxListBytes)
	if err != nil {
		return err
	}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if line = content(line); line == "" {
			continue
		}
		if err := parse(line, number); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}

// content is a line without the space around it, or nothing for a comment.
func content(line string) string {
	if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") {
		return ""
	}
	return line
}
