package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"
)

// A Result is a typed output that a task stored. It keeps the labels that the task had met.
type Result struct {
	ID        string          `json:"id"`
	Task      string          `json:"task"`
	Template  string          `json:"template"`
	Principal string          `json:"principal"`
	Tenant    string          `json:"tenant,omitempty"`
	Rule      string          `json:"rule"`
	Stored    time.Time       `json:"stored"`
	Labels    []string        `json:"labels"`
	Value     json.RawMessage `json:"value"`
}

// A Lowering asks to take a label off a result.
type Lowering struct {
	Label string `json:"label"`
	Why   string `json:"why"`
}

// Results lists the stored results that the caller may see, oldest first.
func (c *Client) Results(ctx context.Context) ([]Result, error) {
	results, err := call[[]Result](ctx, c, http.MethodGet, "/v1/results", nil)
	if err != nil {
		return nil, err
	}
	return *results, nil
}

// Lower takes a label off a result. It is for root, and those whom the rule that
// stored it names under lowered_by.
func (c *Client) Lower(ctx context.Context, id string, request Lowering) (*Result, error) {
	return call[Result](ctx, c, http.MethodPost, "/v1/results/"+url.PathEscape(id)+"/lower", request)
}

// DeleteResult removes a result for good, and returns it.
func (c *Client) DeleteResult(ctx context.Context, id string) (*Result, error) {
	return call[Result](ctx, c, http.MethodDelete, "/v1/results/"+url.PathEscape(id), nil)
}
