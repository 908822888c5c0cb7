package registry

import (
	"encoding/json"
	"strings"
)

// askNPM reads the plain listing, which masks a password in a registry's URL,
// where the JSON one leaves that registry out. A line is `key = JSON`, and a
// setting that another overrides is a comment.
func askNPM(q *inquiry) error {
	listing, _, err := q.run(nil, "config", "list", "--long", "--no-json", "--logs-max=0", "--no-update-notifier")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(listing)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " = ")
		var text string
		switch {
		case key == "strict-ssl" && value == "false":
			q.set("npm_config_strict_ssl", value)
		case json.Unmarshal([]byte(value), &text) != nil:
		case key == "registry", strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry"):
			if err := q.allowAndSet("npm_config_"+key, text); err != nil {
				return err
			}
		case key == "cafile":
			q.set("npm_config_cafile", text)
		case key == "userconfig", key == "globalconfig":
			q.files = append(q.files, text)
		}
	}
	q.pass("NODE_EXTRA_CA_CERTS")
	return nil
}
