// Package packaging holds the systemd units, maintainer scripts, monitoring files and nfpm
// configuration that build.sh makes packages from, and their tests.
//
// This package is not promised to importers.
package packaging
