package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/papd/papd/pkg/policy"
)

// A Ruleset is a template's address rules in the kernel. Its tasks share it,
// so dispatch costs the same whatever their number.
type Ruleset struct {
	enforcer *Enforcer
	id       uint32 // zero if there are no rules
	keys     []bpfRuleKey
	holders  atomic.Int64
}

// LoadRules puts a template's address rules and listen ports in the kernel, with
// any that hold for every template. The caller must Release the result.
func (e *Enforcer) LoadRules(template *policy.Template, common ...policy.AddressRule) (*Ruleset, error) {
	set := &Ruleset{enforcer: e}
	set.holders.Store(1)

	byPrefix := map[netip.Prefix][]portRule{}
	for _, rule := range append(template.AddressRules(), common...) {
		byPrefix[rule.Prefix] = appendPortRules(byPrefix[rule.Prefix], rule.Grant)
	}
	// Listen ports go under protocol zero at the empty prefix.
	everywhere := netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	for _, ports := range template.Listen {
		byPrefix[everywhere] = appendPortRules(byPrefix[everywhere], policy.Grant{Ports: ports})
	}
	if len(byPrefix) == 0 {
		return set, nil
	}

	e.mu.Lock()
	e.lastRuleset++
	set.id = e.lastRuleset
	e.mu.Unlock()

	var grants []bpfGrant
	var lengths bpfRuleset
	var seen [len(lengths.AddressBits)]bool
	for prefix, rules := range byPrefix {
		for _, rule := range flatten(rules) {
			key := rule.key(set.id, 0, prefix)
			set.keys, grants = append(set.keys, key), append(grants, rule.grant)
			if key.Protocol != 0 && !seen[key.AddressBits] {
				seen[key.AddressBits] = true
				lengths.AddressBits[lengths.Count] = key.AddressBits
				lengths.Count++
			}
		}
	}
	_, err := e.maps.Rules.BatchUpdate(set.keys, grants, nil)
	if err == nil {
		err = e.maps.Rulesets.Put(set.id, &lengths)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("load %d address rules: %w", len(set.keys), err), set.Release())
	}
	return set, nil
}

// Hold keeps the rules in the kernel until a matching Release.
func (r *Ruleset) Hold() *Ruleset {
	r.holders.Add(1)
	return r
}

// Release removes the rules once nothing holds them.
func (r *Ruleset) Release() error {
	if r.holders.Add(-1) > 0 || r.id == 0 {
		return nil
	}
	err := remove(r.enforcer.maps.Rulesets, r.id)
	for i := range r.keys {
		err = errors.Join(err, remove(r.enforcer.maps.Rules, &r.keys[i]))
	}
	return err
}
