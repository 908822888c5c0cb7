package strictyaml

import (
	"strconv"
	"strings"
)

// Suggest returns the word in among that word is most likely a misspelling of,
// or "" if none is close.
func Suggest(word string, among []string) string {
	const longest = 64 // bounds the work; nobody types a longer word
	if len(word) > longest {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", min(max(len(word)/3, 1), 3)+1
	for _, candidate := range among {
		if max(len(word)-len(candidate), len(candidate)-len(word)) >= least {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// Hint returns the end of a message about an unknown word: `; did you mean
// "x"?`, or else the choices if they are few, or else nothing.
func Hint(word string, among []string) string {
	const few = 20
	if near := Suggest(word, among); near != "" {
		return "; did you mean " + Quote(near) + "?"
	}
	if len(among) == 0 || len(among) > few {
		return ""
	}
	return "; the choices are " + strings.Join(among, ", ")
}

// Quote makes text of any length and content fit to show in a message.
func Quote(text string) string {
	const longest = 120
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return strconv.Quote(text)
}

// distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			cost := min(above[j], above[j+1], row[j]) + 1
			if a[i] == b[j] {
				cost = min(cost, above[j])
			}
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				cost = min(cost, older[j-1]+1)
			}
			row[j+1] = cost
		}
	}
	return row[len(b)]
}
