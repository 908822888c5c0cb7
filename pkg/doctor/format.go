package doctor

import (
	"fmt"
	"slices"
	"strings"
)

// Format lays findings out for a person, and ends with the verdict.
func Format(findings []Finding) string {
	const indent = "\n         "
	var text strings.Builder
	for _, f := range findings {
		label := string(f.Status)
		if f.Fatal() {
			label = "MISSING"
		}
		fmt.Fprintf(&text, "%-8s %s", label, f.Name)
		if f.Detail != "" {
			text.WriteString(": " + strings.ReplaceAll(strings.TrimSpace(f.Detail), "\n", "; "))
		}
		if f.Status == Missing {
			text.WriteString(indent + "so " + f.Without)
		}
		text.WriteString("\n")
	}
	return text.String() + "\n" + verdict(findings) + "\n"
}

func verdict(findings []Finding) string {
	has := func(status Status) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == status })
	}
	switch {
	case slices.ContainsFunc(findings, Finding.Fatal):
		return "papd can't enforce on this host."
	case has(Untried):
		return "Nothing tried so far keeps papd from enforcing. To try the rest: sudo papd doctor"
	case has(Missing):
		return "papd can enforce on this host, within the limits above."
	default:
		return "papd can enforce on this host."
	}
}
