package sandbox

import (
	"fmt"
	"os"
	"strings"
)

// A hostMount is a line of the caller's mount table.
type hostMount struct {
	path, fstype, source string
	writable             bool
}

func readMountTable() ([]hostMount, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	return parseMountTable(string(text)), nil
}

func parseMountTable(text string) []hostMount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts []hostMount
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(line, " - ")
		place, filesystem := strings.Split(before, " "), strings.Split(after, " ")
		if len(place) < 6 || len(filesystem) < 2 {
			continue
		}
		path := place[4]
		if strings.Contains(path, `\`) {
			path = unescape.Replace(path)
		}
		mounts = append(mounts, hostMount{
			path: path, writable: strings.HasPrefix(place[5], "rw"),
			fstype: filesystem[0], source: filesystem[1],
		})
	}
	return mounts
}
