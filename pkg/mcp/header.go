package mcp

import (
	"encoding/base64"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/papd/papd/pkg/rawjson"
)

// The HTTP headers.
const (
	HeaderVersion = "Mcp-Protocol-Version"
	HeaderSession = "Mcp-Session-Id"
	HeaderMethod  = "Mcp-Method"
	HeaderName    = "Mcp-Name"
)

// NewHeader returns the headers of a message that is posted in a revision, which
// may be unknown as yet.
func NewHeader(m Message, version, session string) http.Header {
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if version != "" {
		header.Set(HeaderVersion, version)
	}
	if session != "" {
		header.Set(HeaderSession, session)
	}
	if version >= Modern && m.Method != "" {
		header.Set(HeaderMethod, EncodeHeader(m.Method))
		if name := Subject(m); name != "" {
			header.Set(HeaderName, EncodeHeader(name))
		}
	}
	return header
}

// Subject returns the name or URI that a request is about, if it has one.
func Subject(m Message) string {
	switch m.Method {
	case CallTool, GetPrompt:
		return m.Body.Text("name")
	case ReadResource:
		return m.Body.Text("uri")
	}
	return ""
}

// Agent spells a client's description of itself as a User-Agent.
func Agent(info rawjson.Object) string { return info.Text("name") + "/" + info.Text("version") }

const encodedStart, encodedEnd = "=?base64?", "?="

// EncodeHeader makes any text fit for a header.
func EncodeHeader(text string) string {
	odd := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if odd || strings.TrimSpace(text) != text || strings.HasPrefix(text, encodedStart) {
		return encodedStart + base64.StdEncoding.EncodeToString([]byte(text)) + encodedEnd
	}
	return text
}

// DecodeHeader undoes EncodeHeader.
func DecodeHeader(value string) string {
	rest, starts := strings.CutPrefix(value, encodedStart)
	rest, ends := strings.CutSuffix(rest, encodedEnd)
	if text, err := base64.StdEncoding.DecodeString(rest); starts && ends && err == nil {
		return string(text)
	}
	return value
}

// MirrorArguments adds the headers that a tool's schema asks for with x-mcp-header.
func MirrorArguments(header http.Header, schema, args rawjson.Object) {
	for _, property := range schema.Object("properties") {
		value := args.Get(property.Name)
		if value == nil || string(value) == "null" || value[0] == '[' {
			continue
		}
		inner, _ := rawjson.Parse(property.Value)
		if value[0] == '{' {
			MirrorArguments(header, inner, args.Object(property.Name))
		} else if name := inner.Text("x-mcp-header"); httpguts.ValidHeaderFieldName(name) {
			header.Set("Mcp-Param-"+name, EncodeHeader(rawjson.Plain(value)))
		}
	}
}
