package event

import _ "embed" // for JSONSchema

// JSONSchema describes the records of [Schema], in JSON Schema 2020-12.
//
//go:embed event-1.schema.json
var JSONSchema string
