package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const rbacManifest = "manifests/base/rbac.yaml"

// builtBinaries caches, by package, the paths of the binaries that this process
// has built. The mutex guards paths and serializes builds.
var builtBinaries = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// FindRepositoryRoot returns the repository's root directory, which must contain
// the working directory.
func FindRepositoryRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, rbacManifest)); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the spotdrain repository")
}

// BuildDaemon returns the path of an up-to-date spotdrain, or SPOTDRAIN_BINARY
// if that is set.
func BuildDaemon(ctx context.Context, progress io.Writer) (string, error) {
	if path := os.Getenv("SPOTDRAIN_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	return buildBinary(ctx, progress, "cmd/spotdrain", "a minute or two")
}

// buildBinary compiles a package of the repository into bin/sandbox. The go command
// decides what is out of date.
func buildBinary(ctx context.Context, progress io.Writer, pkg, firstBuildDuration string) (string, error) {
	builtBinaries.Lock()
	defer builtBinaries.Unlock()
	if path, ok := builtBinaries.paths[pkg]; ok {
		return path, nil
	}
	root, err := FindRepositoryRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "sandbox", filepath.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}

	// Without -buildvcs=false, every commit would link the binary again.
	cmd := exec.Command("go", "build", "-v", "-buildvcs=false", "-ldflags=-s -w", "-o", path, ".")
	cmd.Dir = filepath.Join(root, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	start := time.Now()
	err = runLocked(ctx, cmd, path+".lock", func(lines int) {
		_, _ = fmt.Fprintf(progress, "building %s: %d packages after %s (the first build takes %s)\n",
			pkg, lines, time.Since(start).Round(time.Second), firstBuildDuration)
	})
	if err != nil {
		return "", fmt.Errorf("build %s: %w", pkg, err)
	}
	builtBinaries.paths[pkg] = path
	return path, nil
}

// runLocked runs cmd while no other process holds the lock file. Every ten
// seconds it reports how many lines cmd has printed.
func runLocked(ctx context.Context, cmd *exec.Cmd, lockPath string, report func(lines int)) error {
	lock, err := os.Create(lockPath)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // The file is never written.
	ticker := time.NewTicker(10 * time.Second)
	defer ticker.Stop()
	for {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			break
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", lockPath, err)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ticker.C:
			report(0)
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	logPath := lockPath + ".log"
	if err := os.RemoveAll(logPath); err != nil {
		return err
	}
	p, err := startProcess(cmd, logPath)
	if err != nil {
		return err
	}
	for {
		select {
		case <-ticker.C:
			report(bytes.Count(p.readOutput(), []byte("\n")))
		case <-ctx.Done():
			return errors.Join(ctx.Err(), p.kill())
		case <-p.done:
			if p.err != nil {
				return p.newExitError()
			}
			return nil
		}
	}
}
