package egress

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/papd/papd/pkg/policy"
)

// ErrLimit is returned when a task has learned all that it may.
var ErrLimit = errors.New("the task has resolved as many addresses as it may")

// maxLearnedRules bounds a task whose names each open many port ranges.
const maxLearnedRules = 16 * MaxLearned

// learned mirrors what a task's lookups have put in the maps. Nothing expires,
// because programs keep addresses for as long as they like.
type learned struct {
	mu      sync.Mutex
	ids     map[string]uint32
	names   map[uint32]string
	targets map[target]*targetRules
	pairs   int
	rules   int
	removed bool
}

// A target is an address under one name, or under all (name zero).
type target struct {
	name    uint32
	address netip.Addr
}

type targetRules struct {
	rules []portRule
	// complete is false for what was found after a crash, which may be a part.
	complete bool
	// latest is the name that resolved here last, for events.
	latest uint32
	names  []uint32 // all that did
}

// Knows reports whether Learn has already opened the address for that name.
func (t *Task) Knows(name string, address netip.Addr) bool {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	id := l.ids[name]
	known := l.targets[target{id, address}]
	if id == 0 || known == nil || !known.complete {
		return false
	}
	l.targets[target{0, address}].latest = id
	return true
}

// ErrShared is returned for an address that can't be opened for a name, because one
// of its ports would lead to the harness for one name and not for another.
var ErrShared = errors.New("another name has that address")

// Learn opens an address to this task alone, as the grants of a name say.
func (t *Task) Learn(name string, address netip.Addr, grants []policy.Grant) error {
	t.learned.mu.Lock()
	defer t.learned.mu.Unlock()
	return t.learn(name, address, portRulesOf(grants))
}

// learn needs learned.mu.
func (t *Task) learn(name string, address netip.Addr, rules []portRule) error {
	l := &t.learned
	id := l.ids[name]
	isNew := id == 0 || l.targets[target{id, address}] == nil
	if l.removed || isNew && (l.pairs >= MaxLearned || l.rules+2*len(rules) > maxLearnedRules) {
		return ErrLimit
	} else if isNew && l.clashes(address, rules) {
		return ErrShared
	}
	if id == 0 {
		id = l.nextID()
		if err := t.enforcer.maps.Names.Put(t.nameKey(name), id); err != nil {
			return err
		}
		l.addName(name, id)
	}
	// The name's own rules go first: the address is shut until the union is in.
	own, union := l.at(target{id, address}), l.at(target{0, address})
	if err := t.extend(target{id, address}, own, rules); err != nil {
		return err
	}
	if err := t.extend(target{0, address}, union, rules); err != nil {
		return err
	}
	own.complete, union.latest = true, id
	return nil
}

// Impose adds to an address what grants nothing: exceptions, gates and marks.
func (t *Task) Impose(address netip.Addr, conditions ...policy.Grant) error {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.removed {
		return ErrLimit
	}
	return t.extend(target{0, address}, l.at(target{0, address}), portRulesOf(conditions))
}

func (l *learned) nextID() uint32 { return uint32(len(l.names) + 1) }

func (l *learned) addName(name string, id uint32) {
	if l.ids == nil {
		l.ids, l.names = map[string]uint32{}, map[uint32]string{}
	}
	l.ids[name], l.names[id] = id, name
}

func (l *learned) at(where target) *targetRules {
	if l.targets == nil {
		l.targets = map[target]*targetRules{}
	}
	if l.targets[where] == nil {
		l.targets[where] = &targetRules{}
		if where.name != 0 {
			union := l.at(target{0, where.address})
			l.pairs, union.names = l.pairs+1, append(union.names, where.name)
		}
	}
	return l.targets[where]
}

// extend joins rules to those at a target. Blocks are only ever added, so none
// goes stale.
func (t *Task) extend(where target, at *targetRules, rules []portRule) error {
	joined := flatten(slices.Concat(at.rules, rules))
	t.learned.rules += len(joined) - len(at.rules)
	at.rules = joined
	for _, rule := range joined {
		key := t.ruleKey(where, rule)
		if err := t.enforcer.maps.Rules.Put(&key, &rule.grant); err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) ruleKey(where target, rule portRule) bpfRuleKey {
	return rule.key(t.index, where.name, netip.PrefixFrom(where.address, where.address.BitLen()))
}

func (t *Task) nameKey(name string) *bpfNameKey {
	key := &bpfNameKey{PrefixBits: keyBits[bpfNameKey](), Slot: uint16(t.index)}
	copy(key.Name[:], name)
	return key
}

// host names a flow's peer: by its checked server name, else by the last lookup
// that gave its address.
func (t *Task) host(name uint32, address netip.Addr) string {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	if union := l.targets[target{0, address}]; name == 0 && union != nil {
		name = union.latest
	}
	return l.names[name]
}

// forget takes all that the task learned out of the maps.
func (t *Task) forget() (err error) {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	for where, at := range l.targets {
		for _, rule := range at.rules {
			key := t.ruleKey(where, rule)
			err = errors.Join(err, remove(t.enforcer.maps.Rules, &key))
		}
	}
	for name := range l.ids {
		err = errors.Join(err, remove(t.enforcer.maps.Names, t.nameKey(name)))
	}
	l.ids, l.names, l.targets, l.removed = nil, nil, nil, true
	return err
}
