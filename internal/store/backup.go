package store

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"
)

// A backup is a tar archive of plain files. That of a broker that runs alone holds one
// data folder, and that of a cluster holds one for each shard:
//
//	FORMAT, COMMITTED, db/..., SHA256SUMS
//	FORMAT, shards/N/FORMAT, shards/N/COMMITTED, shards/N/db/..., shards/M/..., SHA256SUMS
//
// The last file lists all the others as sha256sum would. Without it the archive is
// incomplete, wherever it was cut.
const (
	sumsName   = "SHA256SUMS"
	shardsName = "shards"
)

// pieceBytes is how much of a checkpoint is read at a time. A piece from another node
// shares its connection with messages, which wait behind it.
const pieceBytes = 256 << 10

// A Source is a [Checkpoint], which may be on another node.
type Source interface {
	Files() []File
	Read(index int, offset int64, limit int) ([]byte, error)
}

// Backup writes a copy of the store that holds every commit that had returned
// when it was called. Commits go on meanwhile, and its failure is not the store's.
func (s *Store) Backup(w io.Writer) (err error) {
	checkpoint, err := s.Checkpoint()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, checkpoint.Close()) }()
	archive := newArchiveWriter(w)
	if err := archive.addFolder("", checkpoint); err != nil {
		return err
	}
	return archive.finish()
}

// A ClusterBackup writes the backup of a cluster, one shard after another.
type ClusterBackup struct{ archive *archiveWriter }

// NewClusterBackup begins one.
func NewClusterBackup(w io.Writer) (ClusterBackup, error) {
	b := ClusterBackup{newArchiveWriter(w)}
	return b, b.archive.addBytes(formatName, formatLine())
}

// Add writes a shard's checkpoint.
func (b ClusterBackup) Add(shard uint32, checkpoint Source) error {
	return b.archive.addFolder(fmt.Sprintf("%s/%d/", shardsName, shard), checkpoint)
}

// Finish makes the backup complete.
func (b ClusterBackup) Finish() error { return b.archive.finish() }

type archiveWriter struct {
	tar    *tar.Writer
	madeAt time.Time
	sums   []byte
}

func newArchiveWriter(w io.Writer) *archiveWriter {
	return &archiveWriter{tar: tar.NewWriter(w), madeAt: time.Now()}
}

func (a *archiveWriter) add(name string, size int64, content io.Reader) (err error) {
	if err := a.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: a.madeAt}); err != nil {
		return err
	}
	a.sums, err = copySummed(a.sums, name, a.tar, content)
	return err
}

func (a *archiveWriter) addBytes(name string, content []byte) error {
	return a.add(name, int64(len(content)), bytes.NewReader(content))
}

func (a *archiveWriter) addFolder(prefix string, source Source) error {
	for index, file := range source.Files() {
		if err := a.add(prefix+file.Name, file.Size, &sourceReader{source: source, index: index}); err != nil {
			return err
		}
	}
	return nil
}

func (a *archiveWriter) finish() error {
	if err := a.addBytes(sumsName, a.sums); err != nil {
		return err
	}
	return a.tar.Close()
}

// A sourceReader reads one file of a source, a piece at a time.
type sourceReader struct {
	source Source
	index  int
	offset int64
	piece  []byte
}

func (r *sourceReader) Read(into []byte) (count int, err error) {
	if r.offset >= r.source.Files()[r.index].Size {
		return 0, io.EOF
	}
	if len(r.piece) == 0 {
		if r.piece, err = r.source.Read(r.index, r.offset, pieceBytes); err != nil {
			return 0, err
		} else if len(r.piece) == 0 {
			return 0, io.ErrUnexpectedEOF
		}
	}
	count = copy(into, r.piece)
	r.piece, r.offset = r.piece[count:], r.offset+int64(count)
	return count, nil
}

// copySummed copies a file's content, and appends its line to sums.
func copySummed(sums []byte, name string, to io.Writer, from io.Reader) ([]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(io.MultiWriter(to, hash), from)
	return fmt.Appendf(sums, "%x  %s\n", hash.Sum(nil), name), err
}
