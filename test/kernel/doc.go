// Package kernel tests the kernel programs socket by socket: how a hello is cut,
// which system call sends, and what races a transition. Each test uses a real
// daemon, and sockets that were made inside one of its tasks.
//
// This package is not promised to importers.
package kernel
