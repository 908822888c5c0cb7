// Package systemd tests the .deb under a real systemd. Its tests change the
// whole machine, so they have the tag "guest" and run only in the one that
// test/vm/run systemd boots.
//
// This package is not promised to importers.
package systemd
