package export

import (
	"strconv"

	"github.com/papd/papd/pkg/rawjson"
)

// A document is a JSON object that is being written, several times faster than
// by reflection. Its keys need no escapes.
type document []byte

func (d *document) key(name string) {
	if last := (*d)[len(*d)-1]; last != '{' {
		*d = append(*d, ',')
	}
	*d = append(append(append(*d, '"'), name...), '"', ':')
}

// required writes a string, even an empty one.
func (d *document) required(key, value string) {
	d.key(key)
	*d = rawjson.AppendQuote(*d, value)
}

// text writes a string unless it is empty.
func (d *document) text(key, value string) {
	if value != "" {
		d.required(key, value)
	}
}

func (d *document) number(key string, value int64) {
	d.key(key)
	*d = strconv.AppendInt(*d, value, 10)
}

// positive writes a number unless it is zero.
func (d *document) positive(key string, value int64) {
	if value > 0 {
		d.number(key, value)
	}
}

func (d *document) raw(key, value string) {
	d.key(key)
	*d = append(*d, value...)
}

func (d *document) list(key string, values []string) {
	d.raw(key, "[")
	for i, value := range values {
		if i > 0 {
			*d = append(*d, ',')
		}
		*d = rawjson.AppendQuote(*d, value)
	}
	*d = append(*d, ']')
}

// object writes what members writes as an object, unless that is nothing.
func (d *document) object(key string, members func()) {
	before := len(*d)
	d.raw(key, "{")
	start := len(*d)
	if members(); len(*d) == start {
		*d = (*d)[:before]
	} else {
		*d = append(*d, '}')
	}
}
