package sandbox

import (
	"errors"
	"fmt"
	"strings"
)

// A setting is one variable of a git configuration file.
type setting struct {
	section, name string // in lower case
	subsection    string
	hasSubsection bool
	value         string
	hasValue      bool // a bare name means true
}

// key names the setting, with "*" for any subsection.
func (s setting) key() string {
	if s.hasSubsection {
		return s.section + ".*." + s.name
	}
	return s.section + "." + s.name
}

func (s setting) isInclude() bool {
	return s.value != "" && (s.key() == "include.path" || s.key() == "includeif.*.path")
}

const (
	gitSpace   = " \t\r"
	gitLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	gitName    = gitLetters + "0123456789-"
)

// parseGitConfig reads the syntax of git-config(1). With an error it returns
// the settings before it.
func parseGitConfig(text string) ([]setting, error) {
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("a NUL byte")
	}
	rest := strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	var settings []setting
	var header setting
	for {
		var err error
		switch rest = strings.TrimLeft(rest, gitSpace+"\n"); {
		case rest == "":
			return settings, nil
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
		case rest[0] == '[':
			header, rest, err = parseHeader(rest[1:])
		case strings.IndexByte(gitLetters, rest[0]) >= 0 && header.section != "":
			s := header
			s.name, rest = span(rest, gitName)
			s.name = strings.ToLower(s.name)
			if rest, s.hasValue = strings.CutPrefix(strings.TrimLeft(rest, " \t"), "="); s.hasValue {
				s.value, rest, err = parseValue(rest)
			} else if rest != "" && rest[0] != '\n' {
				err = errors.New("no = after a name")
			}
			if err == nil {
				settings = append(settings, s)
			}
		default:
			err = errors.New("neither a section nor a variable in one")
		}
		if err != nil {
			return settings, err
		}
	}
}

// span splits text after its leading characters from set.
func span(text, set string) (head, rest string) {
	rest = strings.TrimLeft(text, set)
	return text[:len(text)-len(rest)], rest
}

// parseHeader reads `section]`, `section.subsection]` or `section "subsection"]`.
func parseHeader(text string) (header setting, rest string, err error) {
	malformed := errors.New("a malformed section header")
	name, rest := span(text, gitName+".")
	header.section, header.subsection, header.hasSubsection = strings.Cut(strings.ToLower(name), ".")
	if rest, ok := strings.CutPrefix(rest, "]"); ok && header.section != "" {
		return header, rest, nil
	}
	gap, rest := span(rest, gitSpace)
	if header.section == "" || gap == "" || !strings.HasPrefix(rest, `"`) {
		return header, "", malformed
	}
	var subsection strings.Builder
	if header.hasSubsection {
		subsection.WriteString(header.subsection + ".")
	}
	i := 1
	for ; i < len(rest) && rest[i] != '"'; i++ {
		if rest[i] == '\\' {
			i++
		}
		if i == len(rest) || rest[i] == '\n' {
			return header, "", malformed
		}
		subsection.WriteByte(rest[i])
	}
	header.subsection, header.hasSubsection = subsection.String(), true
	if rest, ok := strings.CutPrefix(rest[i:], `"]`); ok {
		return header, rest, nil
	}
	return header, "", malformed
}

// parseValue reads to the end of a line that no backslash continues.
func parseValue(text string) (value, rest string, err error) {
	var out []byte
	kept, quoted := 0, false // kept leaves out trailing space
	i := 0
	for ; i < len(text) && text[i] != '\n'; i++ {
		c := text[i]
		switch {
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text[i:], "\n")
			return string(out[:kept]), rest, nil
		case !quoted && strings.IndexByte(gitSpace, c) >= 0:
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case i+1 == len(text) || text[i+1] == '\n':
			i++
		default:
			i++
			escape := strings.IndexByte(`ntb"\`, text[i])
			if escape < 0 {
				return "", "", errors.New("an unknown escape")
			}
			out = append(out, "\n\t\b\"\\"[escape])
		}
		kept = len(out)
	}
	if quoted {
		return "", "", errors.New("an open quote")
	}
	return string(out[:kept]), text[min(i, len(text)):], nil
}

// formatGitConfig writes settings so that git reads them back unchanged.
func formatGitConfig(settings []setting) []byte {
	quoteName := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	quoteValue := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var text []byte
	var last setting
	for _, s := range settings {
		switch {
		case s.section == last.section && s.subsection == last.subsection && s.hasSubsection == last.hasSubsection:
		case s.hasSubsection:
			text = fmt.Appendf(text, "[%s \"%s\"]\n", s.section, quoteName.Replace(s.subsection))
		default:
			text = fmt.Appendf(text, "[%s]\n", s.section)
		}
		if last = s; s.hasValue {
			text = fmt.Appendf(text, "\t%s = \"%s\"\n", s.name, quoteValue.Replace(s.value))
		} else {
			text = fmt.Appendf(text, "\t%s\n", s.name)
		}
	}
	return text
}
