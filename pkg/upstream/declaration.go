// Package upstream is the harness's side that faces tool servers: MCP over stdio
// and HTTP, in both eras of the protocol, and plain HTTP APIs. It adds their
// credentials, and takes those out of all that comes back.
//
// This package is not promised to importers.
package upstream

import (
	"encoding/base64"
	"slices"
	"time"
)

// The defaults of a Server.
const (
	DefaultTimeout     = time.Minute
	DefaultMaxResponse = 64 << 20
)

// A Server is one entry under "servers". It has one of Command, URL and API.
type Server struct {
	Name    string   `json:"name"`
	Command []string `json:"command,omitempty"`
	URL     string   `json:"url,omitempty"`
	API     string   `json:"api,omitempty"`
	// Egress is what a command may reach, or else what the harness needs for this server.
	Egress       []string    `json:"egress,omitempty"`
	AllowPrivate bool        `json:"allow_private,omitempty"`
	Credential   *Credential `json:"credential,omitempty"`
	// Timeout is how long a call may go with no word from the server.
	Timeout     time.Duration `json:"timeout"`
	MaxResponse int           `json:"max_response"`

	Endpoints []Endpoint `json:"endpoints,omitempty"`

	User  string            `json:"user,omitempty"`
	Dir   string            `json:"dir,omitempty"`
	Write []string          `json:"write,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
}

// A Credential says where a secret is and how it is sent. It never holds the secret.
type Credential struct {
	Name   string   `json:"name"`
	File   string   `json:"file"`
	To     []string `json:"to"`
	Header string   `json:"header"`
	Prefix string   `json:"prefix,omitempty"`
	// With User, the header is for HTTP Basic, and the secret is the password.
	User string `json:"user,omitempty"`
	// Env is the variable in which a command gets it, and a task a placeholder.
	Env string `json:"env,omitempty"`
	// With TokenURL the secret is an OAuth client's, and is exchanged there for tokens.
	TokenURL         string   `json:"token_url,omitempty"`
	TokenDestination string   `json:"-"`
	ClientID         string   `json:"client_id,omitempty"`
	Scopes           []string `json:"scopes,omitempty"`
}

// IsFor reports whether the secret may be sent to a host.
func (c *Credential) IsFor(host string) bool { return slices.Contains(c.To, host) }

func (c *Credential) headerValue(secret string) string {
	if c.User != "" {
		return "Basic " + c.basic(secret)
	}
	return c.Prefix + secret
}

func (c *Credential) basic(password string) string {
	return base64.StdEncoding.EncodeToString([]byte(c.User + ":" + password))
}

// An Endpoint is one request of a plain HTTP API, offered as a tool.
type Endpoint struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Method      string `json:"method"`
	// Path holds {NAME} for each argument that goes there. The others go in the
	// query, or for a method with a body in that, as JSON.
	Path string      `json:"path"`
	Args []Parameter `json:"args,omitempty"`
}

// A Parameter is an Endpoint's argument.
type Parameter struct {
	Name     string `json:"name"`
	Type     string `json:"type"` // one of Types
	Optional bool   `json:"optional,omitempty"`
}

// Types are those that a Parameter can have, as JSON Schema names them.
var Types = []string{"string", "integer", "number", "boolean", "array", "object"}
