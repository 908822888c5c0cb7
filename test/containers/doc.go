// Package containers tests papd with containers that real runtimes start. It
// needs root, runc, crun and a static busybox.
package containers
