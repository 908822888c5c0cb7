package registry

import (
	"path/filepath"
	"strings"
)

func askAPT(q *inquiry) error {
	sources, _, err := q.run(nil, "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	if err != nil {
		return err
	}
	for source := range strings.FieldsSeq(string(sources)) {
		mirrors := []string{source}
		if path, ok := strings.CutPrefix(source, "mirror+file:"); ok {
			text, err := q.read(filepath.Clean(path))
			if err != nil {
				return err
			}
			mirrors = nil
			for line := range strings.Lines(string(text)) {
				if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
					mirrors = append(mirrors, words[0])
				}
			}
		}
		for _, mirror := range mirrors {
			if _, err := q.allow(mirror); err != nil {
				return err
			}
		}
	}
	q.pass("APT_CONFIG")
	q.files = append(q.files, q.env["APT_CONFIG"])

	config := *q
	config.programs = []string{filepath.Join(filepath.Dir(q.programs[0]), "apt-config")}
	paths, _, err := config.run(nil, "shell",
		"A", "Dir::Etc::main/f", "B", "Dir::Etc::parts/d", "C", "Dir::Etc::sourcelist/f", "D", "Dir::Etc::sourceparts/d")
	for line := range strings.Lines(string(paths)) {
		_, path, _ := strings.Cut(line, "=")
		q.list(strings.Trim(path, "'\n"))
	}
	return err
}
