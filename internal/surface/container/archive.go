package container

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/moby/moby/client"
)

// ImageSize returns about how long an image's archive is. For an image that the daemon lacks, ok is false.
func (c Client) ImageSize(ctx context.Context, id string) (size int64, ok bool) {
	found, err := c.ImageInspect(ctx, id)
	return found.Size, err == nil
}

// SaveImage writes an image's archive, which has none of its names. A daemon that fails half way
// only cuts the archive short, so that is read as it passes.
func (c Client) SaveImage(ctx context.Context, id string, to io.Writer) error {
	archive, err := c.ImageSave(ctx, []string{id})
	if err != nil {
		return err
	}
	defer archive.Close()
	listed := false
	for entries := tar.NewReader(io.TeeReader(archive, to)); ; {
		entry, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && listed:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("the daemon's archive has no manifest")
		case err != nil:
			return err
		}
		listed = listed || entry.Name == "manifest.json"
	}
}

// LoadImage gives the daemon an archive, and fails unless it then has the image. An id is a hash
// of the image, so a damaged archive cannot pass for it.
func (c Client) LoadImage(ctx context.Context, id string, archive io.Reader) error {
	answer, err := c.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err == nil {
		_, err = io.Copy(io.Discard, answer)
		_ = answer.Close() // the inspection judges
	}
	_, missing := c.ImageInspect(ctx, id)
	if missing != nil {
		return cmp.Or(err, missing)
	}
	return nil
}
