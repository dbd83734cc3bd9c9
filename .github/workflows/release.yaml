name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
      # gh and ko both authenticate with this.
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # go-version-file would select patch release 0, which has no security fixes.
      - name: Read the Go minor version from go.mod
        id: go
        run: sed -nE 's/^go ([0-9]+\.[0-9]+).*/version=\1/p' go.mod >> "$GITHUB_OUTPUT"
      - uses: actions/setup-go@v7
        with:
          go-version: ${{ steps.go.outputs.version }}
          check-latest: true
          cache: false
      # A test keeps the Kustomize base at the chart's version.
      - name: Check that the manifests name this version
        run: 'grep -Fx "appVersion: $VERSION" manifests/chart/Chart.yaml'
      - name: Build
        run: |
          make dist VERSION="$VERSION"
          helm package manifests/chart --version "${VERSION#v}" --destination dist
          cd dist
          sha256sum spotdrain-* > SHA256SUMS
      - run: make test-image
      - name: Push the image
        run: make image IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}" VERSION="$VERSION"
      - name: Publish the release
        run: gh release create "$VERSION" --verify-tag --generate-notes dist/spotdrain-* dist/SHA256SUMS
