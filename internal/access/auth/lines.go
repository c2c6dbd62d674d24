package auth

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

// maxWarnings is how many doubtful lines of one file are logged one by one.
const maxWarnings = 10

// asciiSpace is what Mosquitto trims. To it any other space is part of a name.
const asciiSpace = " \t\n\v\f\r"

// A lineParser takes one line of a password or ACL file. It gives a doubt for a
// line that may not mean what its author thinks, and an error to refuse the file.
// A doubt quotes nothing of the line, since any part of it may be a password.
type lineParser func(line string, number int) (doubt string, err error)

// readLines passes parse each line that is not blank, comments too, without the
// space at its end. It logs the doubts.
func readLines(path string, log *slog.Logger, parse lineParser) error {
	text, err := textfile.ReadLenient(path, maxListBytes)
	if err != nil {
		return err
	}
	number, doubts := 0, 0
	for line := range strings.Lines(text) {
		number++
		if strings.TrimSpace(line) == "" {
			continue
		}
		doubt, err := parse(strings.TrimRight(line, asciiSpace), number)
		if err != nil {
			return lineError(path, number, err)
		}
		if doubt == "" {
			continue
		}
		if doubts++; doubts <= maxWarnings {
			log.Warn("a line is doubtful", "file", path, "line", number, "cause", doubt)
		}
	}
	if doubts > maxWarnings {
		log.Warn("more lines are doubtful; mend those above to see them", "file", path, "count", doubts-maxWarnings)
	}
	return nil
}

func lineError(path string, number int, err error) error {
	return fmt.Errorf("%s:%d: %w", path, number, err)
}

func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }

// splitDamaged cuts a line at the bytes that some programs take for the end of a
// line or of the text, and others do not. The cause is empty if there are none.
func splitDamaged(line string) (parts []string, cause string) {
	line = strings.TrimSpace(line)
	switch {
	case strings.Contains(line, "\x00"):
		cause = "the line holds a NUL byte, as in a damaged file or in UTF-16 with no byte order mark"
	case strings.Contains(line, "\r"):
		cause = "the line holds a lone CR, which ends no line in a file whose lines end with LF"
	case strings.Contains(line, "\x1a"):
		cause = "the line holds a Ctrl-Z"
	default:
		return nil, ""
	}
	return strings.FieldsFunc(line, func(r rune) bool { return r == 0 || r == '\r' || r == '\x1a' }), cause
}

// fields splits text as Mosquitto does, to which a run of separators is one.
func fields(text string, separator rune) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == separator })
}
