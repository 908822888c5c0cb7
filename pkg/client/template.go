package client

import (
	"context"
	"net/http"
	"net/url"
)

// A Template is one that is installed.
type Template struct {
	File   string `json:"file"`
	Policy string `json:"policy"` // its digest
}

// Template describes the template that is installed as name.
func (c *Client) Template(ctx context.Context, name string) (*Template, error) {
	return call[Template](ctx, c, http.MethodGet, "/v1/templates/"+url.PathEscape(name), nil)
}
