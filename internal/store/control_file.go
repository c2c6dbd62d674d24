package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"net/url"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A ControlFile holds a node's part of one cluster's control log. It is small, and is replaced
// whole with each write. Its content is followed by a big-endian CRC-32.
type ControlFile struct {
	folder *folder
	name   string
}

// ControlFile returns the file for a cluster. It may be used after the store has been closed
// and opened again.
func (s *Store) ControlFile(cluster string) ControlFile {
	return ControlFile{folder: s.folder, name: controlPrefix + url.QueryEscape(cluster)}
}

// Read returns nil if there is no file.
func (c ControlFile) Read() ([]byte, error) {
	file, err := c.folder.fs.Open(c.folder.path(c.name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if end <= 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, fmt.Errorf("data folder %s: %w", c.folder.dir, damaged("%s does not match its checksum", c.name))
	}
	return data[:end], nil
}

// Write takes data that is not empty, and returns once the disk has it, whatever the store's durability.
func (c ControlFile) Write(data []byte) error {
	return c.folder.replace(c.name, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// replace writes a file so that a crash leaves the old one or the new.
func (f *folder) replace(name string, content []byte) error {
	draft := f.path("DRAFT-" + name)
	file, err := f.fs.Create(draft, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := f.fs.Rename(draft, f.path(name)); err != nil {
		return err
	}
	return syncDir(f.fs, f.dir)
}
