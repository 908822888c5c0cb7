// Package e2e tests papd from outside, through its binary and the names that
// users type, on the sealed networks of package lab.
//
// The tests whose names start with TestRealProgram need the Debian packages in
// test/packages.txt. The others need only a shell and its usual commands.
//
// This package is not promised to importers.
package e2e
