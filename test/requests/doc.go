// Package requests tests the request depth and the corporate proxy: what an unmodified
// HTTP client gets, and what reaches the server.
package requests
