package upstream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/rawjson"
)

const (
	// catalogLife bounds how long a list is trusted when the server doesn't announce changes.
	catalogLife = 30 * time.Second
	maxPages    = 1000
)

// A Listing is one of a server's lists.
type Listing struct {
	Method, Capability string
	// Field holds the items in a result, and Key names each.
	Field, Key string
}

// The listings.
var (
	Tools     = &Listing{"tools/list", "tools", "tools", "name"}
	Prompts   = &Listing{"prompts/list", "prompts", "prompts", "name"}
	Resources = &Listing{"resources/list", "resources", "resources", "uri"}
	Templates = &Listing{"resources/templates/list", "resources", "resourceTemplates", "uriTemplate"}
)

// An Item is a server's definition of a tool, a prompt or a resource.
type Item struct {
	Name       string
	Definition rawjson.Object
	// Schema and Arguments are a tool's or a prompt's. Arguments is nil if it may take any.
	Schema    rawjson.Object
	Arguments []string
	// Digest identifies a tool's whole definition.
	Digest string
}

type catalog struct {
	items   []*Item // sorted by name
	fetched time.Time
}

// List fetches all pages of a list, and returns its items sorted by name.
func (u *Upstream) List(ctx context.Context, c *Conn, listing *Listing) ([]*Item, error) {
	list := &catalog{fetched: time.Now()}
	var params rawjson.Object
	for page, size := 0, 0; c.capabilities.Get(listing.Capability) != nil || listing == Tools; page++ {
		reply, err := u.Do(ctx, c, &Request{Method: listing.Method, Params: params})
		if err != nil {
			return nil, err
		}
		definitions, err := rawjson.List(reply.Body.Get(listing.Field))
		if size += len(reply.Body.Get(listing.Field)); err != nil && listing == Templates {
			break // many servers with resources don't know this method
		} else if err != nil {
			return nil, failed(event.RanNo, "it gave no list for %s", listing.Method)
		} else if page == maxPages || size > u.MaxResponse {
			return nil, failed(event.RanNo, "its answer to %s has over %d pages or %d bytes", listing.Method, maxPages, u.MaxResponse)
		}
		for _, definition := range definitions {
			if item := newItem(listing, definition); item != nil {
				list.items = append(list.items, item)
			}
		}
		if reply.Body.Text("nextCursor") == "" {
			break
		}
		params = params.With("cursor", reply.Body.Get("nextCursor"))
	}
	slices.SortStableFunc(list.items, func(a, b *Item) int { return strings.Compare(a.Name, b.Name) })
	list.items = slices.CompactFunc(list.items, func(a, b *Item) bool { return a.Name == b.Name })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catalogs[listing] = list
	return list.items, nil
}

// Find returns one item, from a recent list if that has it, or nil.
func (u *Upstream) Find(ctx context.Context, c *Conn, listing *Listing, name string) (*Item, error) {
	c.mu.Lock()
	list := c.catalogs[listing]
	c.mu.Unlock()
	if list != nil && time.Since(list.fetched) < catalogLife {
		if item := Lookup(list.items, name); item != nil {
			return item, nil
		}
	}
	items, err := u.List(ctx, c, listing)
	return Lookup(items, name), err
}

// Lookup finds a name in a sorted list.
func Lookup(items []*Item, name string) *Item {
	if at, found := slices.BinarySearchFunc(items, name, func(item *Item, name string) int { return strings.Compare(item.Name, name) }); found {
		return items[at]
	}
	return nil
}

// newItem returns nil for a definition that could be read in two ways.
func newItem(listing *Listing, text rawjson.Value) *Item {
	definition, err := rawjson.Parse(text)
	if err != nil || definition.Text(listing.Key) == "" {
		return nil
	}
	item := &Item{Name: definition.Text(listing.Key), Definition: definition}
	switch listing {
	case Tools:
		canonical, err := rawjson.Canonical(text)
		if err != nil {
			return nil
		}
		item.Digest, item.Schema = fmt.Sprintf("sha256:%x", sha256.Sum256(canonical)), definition.Object("inputSchema")
		item.Arguments = propertiesOf(item.Schema)
	case Prompts:
		item.Arguments = []string{}
		arguments, _ := rawjson.List(definition.Get("arguments"))
		for _, argument := range arguments {
			fields, _ := rawjson.Parse(argument)
			item.Arguments = append(item.Arguments, fields.Text("name"))
		}
	}
	return item
}

// propertiesOf returns nil for a schema that doesn't list them all itself.
func propertiesOf(schema rawjson.Object) []string {
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "patternProperties"} {
		if schema.Get(keyword) != nil {
			return nil
		}
	}
	if schema.Get("properties") == nil && string(schema.Get("additionalProperties")) != "false" {
		return nil
	}
	names := []string{}
	for _, property := range schema.Object("properties") {
		names = append(names, property.Name)
	}
	return names
}
