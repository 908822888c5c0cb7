package harness

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

// An offer is something that an agent may call, as it is shown to it.
type offer struct {
	rule       *policy.Tool
	digest     string
	definition rawjson.Object
}

// list returns what the agent may call now, in the order of the template's rules
// and then by name, and what is wrong with the rest.
func (h *harness) list(ctx context.Context, a *agent, kind policy.Kind, listing *upstream.Listing) (offers []offer, problems []string) {
	labels, root := h.currentLabels(), a.root().template
	rules := slices.DeleteFunc(root.LiveTools(labels), func(r *policy.Tool) bool { return r.Kind != kind })
	catalogs, problems := h.fetchLists(ctx, a, rules, a.template.Servers(labels), listing)
	seen := map[string]bool{}
	for _, rule := range rules {
		items, fetched := catalogs[rule.Server]
		if !fetched && !rule.Store {
			continue
		}
		for _, name := range h.namesOf(root, rule, items) {
			levels := a.template.Offers(kind, name, rule.Server, labels)
			if seen[name] || levels == nil {
				continue
			}
			seen[name] = true
			own := levels[len(levels)-1]
			o, err := describe(a.task, name, own, upstream.Lookup(items, cmp.Or(own[0].Remote, name)))
			if err != nil {
				problems = append(problems, err.Error())
			} else {
				offers = append(offers, o)
			}
		}
	}
	return offers, problems
}

// fetchLists asks the rules' servers at once. One that fails costs only its own items.
func (h *harness) fetchLists(ctx context.Context, a *agent, rules []*policy.Tool, servers []string, listing *upstream.Listing) (map[string][]*upstream.Item, []string) {
	var mu sync.Mutex
	var fetching sync.WaitGroup
	var problems []string
	catalogs := map[string][]*upstream.Item{}
	for _, name := range servers {
		if !slices.ContainsFunc(rules, func(r *policy.Tool) bool { return r.Server == name }) {
			continue
		}
		fetching.Go(func() {
			var items []*upstream.Item
			conn, err := h.servers[name].Connect(ctx, a.era)
			if err == nil {
				items, err = h.servers[name].List(ctx, conn, listing)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				problems = append(problems, "the server "+name+": "+err.Error())
			} else {
				catalogs[name] = items
			}
		})
	}
	fetching.Wait()
	slices.Sort(problems)
	return catalogs, problems
}

func (h *harness) namesOf(template *policy.Template, rule *policy.Tool, items []*upstream.Item) (names []string) {
	if rule.Kind != policy.KindResource && !rule.IsPattern() {
		return []string{rule.Pattern}
	}
	for _, item := range items {
		// The names of labelled resources are data too. Those of templates are not.
		secret := rule.Kind == policy.KindResource && rule.IsPattern() && item.Definition.Get("uri") != nil &&
			!h.areAcknowledged(possibleLabels(template.ResourceLabels(item.Name, rule.Server)))
		if rule.Matches(rule.Kind, item.Name) && !secret {
			names = append(names, item.Name)
		}
	}
	return names
}

// describe fits a server's definition to the rules that grant it.
func describe(t *task, name string, rules []*policy.Tool, item *upstream.Item) (offer, error) {
	first := rules[0]
	o := offer{rule: first}
	if first.Store {
		o.definition = rawjson.Object{{Name: "description", Value: rawjson.Quote("Check and store a result, and return its " + policy.ResultID + ".")}}
	} else {
		for _, rule := range rules {
			if err := checkDefinition(t, first.Kind, name, []*policy.Tool{rule}, item); err != nil {
				return o, err
			}
		}
		o.definition, o.digest = item.Definition, item.Digest
	}
	if first.Kind != policy.KindTool {
		return o, nil
	}
	o.definition = o.definition.With("name", rawjson.Quote(name))
	if first.Output != "" {
		text := "Send a result that " + first.Output + " has stored to " + cmp.Or(first.Recipient, first.Server) + "."
		o.definition = o.definition.With("description", rawjson.Quote(text)).With("inputSchema", nil)
	}
	o.definition = o.definition.With("inputSchema", narrowSchema(o.definition.Object("inputSchema"), rules).Value())
	return o, nil
}

// narrowSchema leaves out of a tool's schema what the task can't give, so that a
// model isn't led to calls that would be refused.
func narrowSchema(schema rawjson.Object, rules []*policy.Tool) rawjson.Object {
	if slices.ContainsFunc(rules, func(r *policy.Tool) bool { return r.Takes() == nil }) {
		return schema
	}
	var wasRequired []string
	items, _ := rawjson.List(schema.Get("required"))
	for _, item := range items {
		wasRequired = append(wasRequired, rawjson.Plain(item))
	}
	var properties rawjson.Object
	known, required := schema.Object("properties"), []string{}
	for _, rule := range rules {
		for _, a := range rule.Takes() {
			if a.Set != nil || properties.Get(a.Name) != nil {
				continue
			}
			property := known.Object(a.Name)
			if len(rules) == 1 {
				property = a.Annotate(property)
			}
			properties = properties.With(a.Name, property.Value())
			if len(rules) == 1 && !a.Optional || slices.Contains(wasRequired, a.Name) {
				required = append(required, a.Name)
			}
		}
	}
	return schema.With("type", rawjson.Quote("object")).With("properties", properties.Value()).
		With("required", rawjson.Of(required)).With("additionalProperties", rawjson.Of(false))
}
