package dockerproxy

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// loadImages reads the archive as it passes, since only that says which tags it sets. A daemon
// sets none before the archive's end, and the end is held back until they are noted.
func (p *proxy) loadImages(c *call) error {
	t, err := p.track()
	if err != nil {
		return err
	}
	archive, passed := io.Pipe()
	done := make(chan struct{})
	go func(body io.Reader) {
		defer close(done)
		passed.CloseWithError(t.copyArchive(passed, body))
	}(c.r.Body)
	defer func() { <-done }()
	defer archive.Close()
	c.r.Body, c.r.ContentLength = archive, -1
	c.r.Header.Set("Content-Type", "application/x-tar")
	// The archive's side has its own tracker, since the reply may come meanwhile.
	return (&tracker{proxy: p, key: t.key, seen: map[string]bool{}}).relay(c, nil)
}

func (t *tracker) copyArchive(to io.Writer, from io.Reader) error {
	plain, err := decompressed(bufio.NewReader(from))
	if err != nil {
		return failure(http.StatusBadRequest, "invalid archive: %v", err)
	}
	defer plain.Close()
	entries := tar.NewReader(io.TeeReader(plain, to))
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(to, plain)
			return err
		}
		if err != nil {
			return failure(http.StatusBadRequest, "invalid archive: %v", err)
		}
		if name := path.Clean("/" + entry.Name); name == "/manifest.json" || name == "/index.json" || name == "/repositories" {
			err = t.readIndex(name, entries)
		}
		if err != nil {
			return err
		}
	}
}

func (t *tracker) readIndex(name string, content io.Reader) error {
	data, err := readAtMost(content, mostRequest)
	if err != nil {
		return err
	}
	err = t.ask(tagsInIndex(name, data)...)
	if err != nil {
		return err
	}
	return t.see(bytes.ReplaceAll(data, []byte("blobs/sha256/"), nil))
}

// tagsInIndex leaves a malformed index for the daemon to refuse.
func tagsInIndex(name string, data []byte) (tags []string) {
	switch name {
	case "/manifest.json":
		var images []struct{ RepoTags []string }
		_ = json.Unmarshal(data, &images)
		for _, m := range images {
			tags = append(tags, m.RepoTags...)
		}
	case "/index.json":
		var index struct {
			Manifests []struct{ Annotations map[string]string }
		}
		_ = json.Unmarshal(data, &index)
		for _, m := range index.Manifests {
			if tag := m.Annotations["io.containerd.image.name"]; tag != "" {
				tags = append(tags, tag)
			} else {
				tags = append(tags, strings.Fields(m.Annotations["org.opencontainers.image.ref.name"])...)
			}
		}
	case "/repositories":
		var repositories map[string]map[string]string
		_ = json.Unmarshal(data, &repositories)
		for _, repository := range slices.Sorted(maps.Keys(repositories)) {
			for tag := range repositories[repository] {
				tags = append(tags, repository+":"+tag)
			}
		}
	}
	return tags
}

// decompressed undoes each compression that the daemons take.
func decompressed(in *bufio.Reader) (io.ReadCloser, error) {
	start, _ := in.Peek(6) // what is shorter is no archive
	switch magic := string(start); {
	case strings.HasPrefix(magic, "\x1f\x8b"):
		return gzip.NewReader(in)
	case strings.HasPrefix(magic, "BZh"):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case strings.HasPrefix(magic, "\xfd7zXZ"):
		plain, err := xz.NewReader(in)
		return io.NopCloser(plain), err
	case strings.HasPrefix(magic, "\x28\xb5\x2f\xfd"):
		plain, err := zstd.NewReader(in)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}
