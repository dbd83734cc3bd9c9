// Package image tests `make image` against a registry on loopback. The test
// compiles ko and the daemon for every architecture, so it runs only under
// `make test-image`.
package image

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"errors"
	"flag"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

var buildImage = flag.Bool("build-image", false, "run the test that builds the image")

const (
	version      = "v1.2.3"
	caBundlePath = "/etc/ssl/certs/ca-certificates.crt"
	caBundle     = "certificates"
)

func TestImageRunsTheDaemonAsNonRootOnBothArchitectures(t *testing.T) {
	if !*buildImage {
		t.Skip("run make test-image")
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	base, repository := server.Listener.Addr().String()+"/base", server.Listener.Addr().String()+"/spotdrain"
	pushBaseImage(t, base, "amd64", "arm64", "s390x")

	build := exec.CommandContext(t.Context(), "make", "-C", "../..", "image", "IMAGE="+repository, "VERSION="+version)
	build.Env = append(os.Environ(), "KO_DEFAULTBASEIMAGE="+base, "DOCKER_CONFIG="+t.TempDir())
	runCommand(t, build)

	index, err := remote.Index(parseReference(t, repository+":"+version))
	requireNoError(t, err)
	requireNoError(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	requireNoError(t, err)
	var platforms []string
	for _, descriptor := range manifest.Manifests {
		platforms = append(platforms, descriptor.Platform.String())
		t.Run(descriptor.Platform.Architecture, func(t *testing.T) {
			image, err := index.Image(descriptor.Digest)
			requireNoError(t, err)
			checkImage(t, image, *descriptor.Platform)
		})
	}
	if expected := []string{"linux/amd64", "linux/arm64"}; !slices.Equal(platforms, expected) {
		t.Errorf("platforms = %q, expected %q", platforms, expected)
	}
}

func checkImage(t *testing.T, image v1.Image, platform v1.Platform) {
	configFile, err := image.ConfigFile()
	requireNoError(t, err)
	config := configFile.Config
	if config.User != "65532:65532" {
		t.Errorf("user = %q, expected 65532:65532", config.User)
	}
	if actual := config.Labels["org.opencontainers.image.version"]; actual != version {
		t.Errorf("version label = %q, expected %q", actual, version)
	}
	if len(config.Entrypoint) != 1 || len(config.Cmd) != 0 {
		t.Fatalf("entrypoint = %q and command = %q, expected only the binary", config.Entrypoint, config.Cmd)
	}
	files := extractFiles(t, image)
	if actual := string(files[caBundlePath].content); actual != caBundle {
		t.Errorf("%s = %q, expected the base image's %q", caBundlePath, actual, caBundle)
	}

	if agent := files["/ko-app/spotdrain-agent"]; agent.mode&0o001 == 0 || len(agent.content) == 0 {
		t.Errorf("the agent has mode %s and %d bytes, expected an executable", agent.mode, len(agent.content))
	}
	binary := files[config.Entrypoint[0]]
	if binary.mode&0o001 == 0 {
		t.Errorf("the entrypoint has mode %s, expected any user to be able to execute it", binary.mode)
	}
	info, err := buildinfo.Read(bytes.NewReader(binary.content))
	requireNoError(t, err)
	// The base image has no C library.
	for key, value := range map[string]string{"CGO_ENABLED": "0", "GOARCH": platform.Architecture} {
		if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
			t.Errorf("the binary was not built with %s=%s", key, value)
		}
	}
	if platform.OS != runtime.GOOS || platform.Architecture != runtime.GOARCH {
		return
	}
	binaryPath := filepath.Join(t.TempDir(), "spotdrain")
	requireNoError(t, os.WriteFile(binaryPath, binary.content, binary.mode))
	if output := runCommand(t, exec.CommandContext(t.Context(), binaryPath, "--version")); !strings.Contains(output, version) {
		t.Errorf("--version printed %q, expected %q", output, version)
	}
}

// pushBaseImage pushes a substitute for the base image of .ko.yaml. It contains
// only a CA bundle, and sets no user.
func pushBaseImage(t *testing.T, reference string, architectures ...string) {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	requireNoError(t, writer.WriteHeader(&tar.Header{Name: caBundlePath[1:], Mode: 0o644, Size: int64(len(caBundle))}))
	_, err := io.WriteString(writer, caBundle)
	requireNoError(t, errors.Join(err, writer.Close()))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	})
	requireNoError(t, err)

	var index v1.ImageIndex = empty.Index
	for _, architecture := range architectures {
		config := &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}}
		image, err := mutate.ConfigFile(empty.Image, config)
		requireNoError(t, err)
		image, err = mutate.AppendLayers(image, layer)
		requireNoError(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Platform: config.Platform()})
	}
	requireNoError(t, remote.WriteIndex(parseReference(t, reference), index))
}

type file struct {
	mode    os.FileMode
	content []byte
}

// extractFiles returns the image's files by absolute path. It fails the test if
// one is not world-readable, because OpenShift assigns an arbitrary user.
func extractFiles(t *testing.T, image v1.Image) map[string]file {
	t.Helper()
	stream := mutate.Extract(image)
	defer func() { requireNoError(t, stream.Close()) }()
	files := map[string]file{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		requireNoError(t, err)
		mode := header.FileInfo().Mode()
		if mode&0o004 == 0 {
			t.Errorf("%s has mode %s, expected it to be world-readable", header.Name, mode)
		}
		content, err := io.ReadAll(archive)
		requireNoError(t, err)
		files[path.Join("/", header.Name)] = file{mode, content}
	}
}

func parseReference(t *testing.T, text string) name.Reference {
	t.Helper()
	reference, err := name.ParseReference(text)
	requireNoError(t, err)
	return reference
}

func runCommand(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
