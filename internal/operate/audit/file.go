package audit

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/textfile"
)

// A waitingFile holds the entries that the table has yet to take, as a JSON array. Its
// failures stop nothing, since a full disk is mended through the API. The log has each entry.
type waitingFile struct {
	path string
	log  *slog.Logger
	// exists is set if there may be a file, and failed while it is out of date.
	exists, failed bool
}

func (f *waitingFile) read() (entries []api.AuditEntry) {
	if f.path == "" {
		return nil
	}
	text, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if f.exists = true; err == nil {
		err = json.Unmarshal(text, &entries)
	}
	if err != nil {
		f.log.Error("cannot read the audit entries that were waiting to be stored; they are only in the log", "file", f.path, "cause", err)
		return nil
	}
	return entries
}

func (f *waitingFile) write(entries []api.AuditEntry) {
	if f.path == "" {
		return
	}
	text, err := json.Marshal(entries)
	if err == nil {
		err = textfile.WriteSecret(f.path, string(text))
	}
	if err != nil && !f.failed {
		f.log.Error("cannot store audit entries; a stop would leave them only in the log", "cause", err)
	}
	f.exists, f.failed = true, err != nil
}

// remove needs no sync: entries that come back take their own places.
func (f *waitingFile) remove() {
	if f.exists {
		err := os.Remove(f.path)
		f.exists, f.failed = err != nil && !errors.Is(err, fs.ErrNotExist), false
	}
}
