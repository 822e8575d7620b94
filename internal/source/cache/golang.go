package cache

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
)

// Each slash in a module's path is a folder to keep track of. A hash may have some too.
const (
	longestGoSumLine = 1024
	mostGoSumSlashes = 32
)

// parseGoSum names a module "path version", and its go.mod "path version/go.mod".
func parseGoSum(text []byte) (Sums, error) {
	sums, number := Sums{}, 0
	for line := range strings.Lines(string(text)) {
		number++
		if len(line) > longestGoSumLine || strings.Count(line, "/") > mostGoSumSlashes {
			return nil, fmt.Errorf("line %d is too long to name a module", number)
		}
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		if len(fields) != 3 || module.Check(fields[0], strings.TrimSuffix(fields[1], "/go.mod")) != nil {
			return nil, fmt.Errorf("line %d is not a module, a version and a hash", number)
		}
		if encoded, ok := strings.CutPrefix(fields[2], "h1:"); ok {
			if sum, err := base64.StdEncoding.DecodeString(encoded); err != nil || len(sum) != sha256.Size {
				return nil, fmt.Errorf("line %d has a damaged hash", number)
			}
			sums.add(fields[0]+" "+fields[1], fields[2])
		}
	}
	return sums, nil
}

func goLayout(_ string, sums Sums) layout {
	items := map[string]item{}
	for name := range sums {
		modulePath, version, _ := strings.Cut(name, " ")
		version, onlyGoMod := strings.CutSuffix(version, "/go.mod")
		folder, errPath := module.EscapePath(modulePath)
		file, errVersion := module.EscapeVersion(version)
		if errPath != nil || errVersion != nil {
			continue // go could not have stored it either
		}
		download := "cache/download/" + folder + "/@v/" + file
		if onlyGoMod {
			items[download+".mod"] = item{name: name, digest: goModDigest}
			continue
		}
		items[download+".zip"] = item{name: name, digest: goZipDigest}
		items[download+".ziphash"] = item{name: name, digest: ownText}
		items[folder+"@"+file] = item{name: name, tree: modulePath + "@" + version + "/"}
	}
	return layout{items: items}
}

func ownText(_ context.Context, f *os.File, _ int64) (string, error) {
	text, err := io.ReadAll(io.LimitReader(f, 128))
	return string(text), err
}

func goModDigest(ctx context.Context, f *os.File, _ int64) (string, error) {
	return dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return io.NopCloser(patient{ctx, f}), nil })
}

// treeDigest is dirhash.Hash1 for files that were hashed in parallel.
func treeDigest(prefix string, files map[string][]byte) (string, error) {
	summary := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.Contains(name, "\n") {
			return "", errors.New("a name in it has a line break")
		}
		fmt.Fprintf(summary, "%x  %s%s\n", files[name], prefix, name)
	}
	return "h1:" + base64.StdEncoding.EncodeToString(summary.Sum(nil)), nil
}

func goZipDigest(ctx context.Context, f *os.File, size int64) (string, error) {
	archive, err := zip.NewReader(f, size)
	if err != nil {
		return "", errors.New("it is no zip")
	}
	var names []string
	var unpacked uint64
	files := map[string]*zip.File{}
	for _, file := range archive.File {
		// archive/zip refuses a member that is longer than it says.
		unpacked += min(file.UncompressedSize64, maxPackage+1)
		if unpacked > maxPackage {
			return "", errTooLarge
		}
		names, files[file.Name] = append(names, file.Name), file
	}
	if len(files) != len(names) || !tight(archive, size) {
		return "", errors.New("the zip holds more than its files")
	}
	digest, err := dirhash.Hash1(names, func(name string) (io.ReadCloser, error) {
		content, err := files[name].Open()
		return struct {
			io.Reader
			io.Closer
		}{patient{ctx, content}, content}, err
	})
	if err != nil {
		return "", errors.New("the zip is damaged")
	}
	return digest, nil
}

// tight reports whether a zip has no room for what go.sum does not cover:
// comments, long extra fields, or bytes around its members.
func tight(archive *zip.Reader, size int64) bool {
	const localHeader, centralHeader, descriptor, end, end64, timesAndOwner = 30, 46, 16, 22, 76, 36
	room := uint64(end)
	if len(archive.File) >= 1<<16-1 {
		room += end64
	}
	for _, file := range archive.File {
		if len(file.Extra) > timesAndOwner || file.CompressedSize64 > file.UncompressedSize64+file.UncompressedSize64/8+16 {
			return false
		}
		room += localHeader + centralHeader + 2*uint64(len(file.Name)+len(file.Extra)) + file.CompressedSize64
		if file.Flags&8 != 0 {
			room += descriptor
		}
		if len(file.Extra) > 0 {
			room += 4 // Info-ZIP has one more time in the local header
		}
	}
	return archive.Comment == "" && uint64(size) <= room
}
