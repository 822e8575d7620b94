package container

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/client"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// Nothing in a daemon protects an unused image from a prune, not even a second tag. So scrub
// keeps what `docker save` gives: each file under its SHA-256, so that images share their layers,
// and for each image an index, ID.json.

const (
	indexVersion = 1
	indexSuffix  = ".json"
	// copyTime bounds the saving or loading of one image.
	copyTime = 10 * time.Minute
	// retryAge is how long an image that could not be saved is left alone.
	retryAge = 24 * time.Hour
	// copyShare is the part of the disk that the copies may take, and that they leave free: a tenth.
	copyShare = 10
)

var copyName = regexp.MustCompile(`^[0-9a-f]{64}(\.json)?$`)

// IsCopy reports whether an entry of the copies' folder is one of theirs.
func IsCopy(e os.DirEntry) bool { return e.Type().IsRegular() && copyName.MatchString(e.Name()) }

// Copies holds the recorded images, in a state folder. The zero value holds none.
type Copies struct{ Dir *state.Dir }

// index lists an image's archive. It has no entries if saving that has failed.
type index struct {
	Version int          `json:"version"`
	Entries []indexEntry `json:"entries"`
}

type indexEntry struct {
	Name string `json:"name"`
	Type byte   `json:"type"` // as in a tar header
	Link string `json:"link,omitempty"`
	Size int64  `json:"size,omitempty"`
	Blob string `json:"blob,omitempty"`
}

func (c Copies) path(name string) string {
	return c.Dir.Path(filepath.Join(state.ImagesFolder, filepath.Base(name)))
}

func indexName(id string) string { return strings.TrimPrefix(id, "sha256:") + indexSuffix }

// entries returns none for an index that is missing, damaged or of another version.
func (c Copies) entries(id string) []indexEntry {
	if c.Dir == nil {
		return nil
	}
	var stored index
	data, _ := c.Dir.Read(filepath.Join(state.ImagesFolder, indexName(id))) // nothing is no JSON
	if json.Unmarshal(data, &stored) != nil || stored.Version != indexVersion {
		return nil
	}
	return stored.Entries
}

func (c Copies) has(id string) bool { return len(c.entries(id)) > 0 }

// CopyImages makes the copies those of the recorded images, the smallest first, as far as there
// is room. It starts on no more of them once the time is up.
func (s *Scope) CopyImages(ctx context.Context, limit time.Duration) error {
	c, deadline, recorded := s.Copies, time.Now().Add(limit), s.RecordedIDs("container")
	if !c.Dir.Roomy() {
		return c.Dir.Remove(ctx, c.Dir.Path(state.ImagesFolder))
	}
	defer c.tidy(ctx, recorded)
	var wanted []image.Summary
	err := s.connect(ctx, func(ctx context.Context, d *engine) error {
		list, err := d.ImageList(ctx, client.ImageListOptions{}) // without the steps of old builds
		wanted = slices.DeleteFunc(list.Items, func(m image.Summary) bool { return !recorded["image "+m.ID] || c.settled(m.ID) })
		return err
	})
	if err != nil || len(wanted) == 0 {
		return err
	}
	c.tidy(ctx, recorded)
	if err := os.MkdirAll(c.Dir.Path(state.ImagesFolder), 0o700); err != nil {
		return err
	}
	slices.SortFunc(wanted, func(a, b image.Summary) int { return cmp.Compare(a.Size, b.Size) })
	for _, m := range wanted {
		if time.Now().After(deadline) || !c.fits(m.Size) {
			break
		}
		stored := index{Version: indexVersion}
		_ = s.connectFor(ctx, copyTime, func(ctx context.Context, d *engine) (err error) { // the index says that it failed
			stored.Entries, err = c.save(ctx, d, m.ID)
			return err
		})
		if err := cmp.Or(ctx.Err(), c.writeIndex(m.ID, stored)); err != nil {
			return err
		}
	}
	return nil
}

func (c Copies) writeIndex(id string, stored index) error {
	data, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	return atomicfile.Write(c.path(indexName(id)), state.FileMode, data)
}

// settled reports whether an image has a copy, or has lately failed to get one.
func (c Copies) settled(id string) bool {
	info, err := os.Lstat(c.path(indexName(id)))
	return err == nil && (time.Since(info.ModTime()) < retryAge || c.has(id))
}

// fits allows for the daemon, which writes the whole archive before it sends any.
func (c Copies) fits(size int64) bool {
	share := c.Dir.Total().Bytes / copyShare
	return state.Used(c.Dir.Path(state.ImagesFolder)).Bytes+size <= share && c.Dir.Free().Bytes >= share+2*size
}

// tidy removes all that no recorded image needs.
func (c Copies) tidy(ctx context.Context, recorded map[string]bool) {
	names, _ := ask.Names(c.Dir.Path(state.ImagesFolder)) // there may be none
	needed := map[string]bool{}
	for _, name := range names {
		if id, isIndex := strings.CutSuffix(name, indexSuffix); isIndex && recorded["image sha256:"+id] {
			needed[name] = true
			for _, entry := range c.entries(id) {
				needed[entry.Blob] = true
			}
		}
	}
	for _, name := range names {
		if !needed[name] {
			_ = c.Dir.Remove(ctx, c.path(name)) // the next call tries again
		}
	}
}

func (c Copies) save(ctx context.Context, d *engine, id string) (entries []indexEntry, err error) {
	archive, err := d.ImageSave(ctx, []string{id})
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	for in := tar.NewReader(archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		entry := indexEntry{Name: header.Name, Type: header.Typeflag, Link: header.Linkname}
		if header.Typeflag == tar.TypeReg {
			entry.Size = header.Size
			entry.Blob, err = c.saveBlob(in)
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
}

func (c Copies) saveBlob(in io.Reader) (name string, err error) {
	f, err := atomicfile.Create(c.path("blob"), state.FileMode)
	if err != nil {
		return "", err
	}
	defer f.Discard()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(f, hash), in); err != nil {
		return "", err
	}
	name = hex.EncodeToString(hash.Sum(nil))
	return name, f.Commit(name)
}

// load gives the daemon a recorded image again, unless it has that. A damaged copy is dropped,
// and the image then counts as lost.
func (c Copies) load(ctx context.Context, d *engine, id string) error {
	if _, err := d.ImageInspect(ctx, id); err == nil {
		return nil
	}
	entries := c.entries(id)
	if len(entries) == 0 {
		return noCopy("image")
	}
	archive, out := io.Pipe()
	defer archive.Close()
	go func() { out.CloseWithError(c.writeArchive(out, entries)) }()
	err := Client{d}.LoadImage(ctx, id, archive)
	if err != nil {
		return fmt.Errorf("load the copy of the image: %w", errors.Join(err, c.writeIndex(id, index{Version: indexVersion})))
	}
	return nil
}

func (c Copies) writeArchive(to io.Writer, entries []indexEntry) error {
	out := tar.NewWriter(to)
	for _, entry := range entries {
		err := out.WriteHeader(&tar.Header{Name: entry.Name, Typeflag: entry.Type, Linkname: entry.Link, Size: entry.Size, Mode: 0o755})
		if err == nil && entry.Blob != "" {
			err = c.writeBlob(out, entry.Blob)
		}
		if err != nil {
			return err
		}
	}
	return out.Close()
}

func (c Copies) writeBlob(to io.Writer, name string) error {
	f, err := state.OpenRecord(c.path(name), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(to, f)
	return err
}
