#!/bin/sh
# Builds .deb and .rpm packages in dist/.
# Usage: [VERSION=0.1.0] [ARCHES="amd64 arm64"] [FORMATS="deb rpm"] [DIST=dist] packaging/build.sh
set -eu
umask 022
cd "$(dirname "$0")/.."

nfpm=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
dist=${DIST:-dist}
VERSION=${VERSION:-0.1.0}
STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
# The last commit's time makes two builds of it alike.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION STAGE SOURCE_DATE_EPOCH CGO_ENABLED=0

go run -tags manual ./cmd/papd "$STAGE" "$VERSION"
gzip -9n "$STAGE"/man/*.1

mkdir -p "$dist"
for ARCH in ${ARCHES:-amd64 arm64}; do
	export ARCH
	GOOS=linux GOARCH=$ARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$STAGE/$ARCH/papd" ./cmd/papd
	for format in ${FORMATS:-deb rpm}; do
		go run "$nfpm" package --config packaging/nfpm.yaml --packager "$format" --target "$dist"
	done
done
