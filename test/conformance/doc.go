// Package conformance runs other people's MCP programs through papd: the official
// conformance suite, the reference filesystem server and the TypeScript SDK's client.
// Run it with make test-conformance, which installs them.
package conformance
