package load

import (
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// copyBinary copies a binary as a container runtime would, 32 KiB at
// a time, and returns the copy. How much of a binary counts as resident depends
// on how it got into the page cache, and varies by over 10 MiB between links.
// If source is empty, build gives it.
func copyBinary(ctx context.Context, progress io.Writer, name, source string, build func(context.Context, io.Writer) (string, error)) (path string, err error) {
	if source == "" {
		if source, err = build(ctx, progress); err != nil {
			return "", err
		}
	}
	content, err := os.ReadFile(source)
	if err != nil {
		return "", err
	}
	root, err := sandbox.FindRepositoryRoot()
	if err != nil {
		return "", err
	}
	path = filepath.Join(root, "bin", "sandbox", "unpacked-"+url.PathEscape(name))
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.RemoveAll(path)); err != nil {
		return "", err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return "", err
	}
	for chunk := range slices.Chunk(content, 32<<10) {
		if _, err = file.Write(chunk); err != nil {
			break
		}
	}
	return path, errors.Join(err, file.Close())
}
