package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
)

// large returns a template with n destinations, three fifths of them wildcards.
func large(n int) string {
	var b strings.Builder
	b.WriteString("egress:\n  all:\n    to:\n")
	for i := range n / 5 {
		for _, format := range []string{"h%d.example.com", "*.one%d.example.com", "**.any%d.example.com", "*-api%d.example.com"} {
			fmt.Fprintf(&b, "    - \""+format+"\"\n", i)
		}
		fmt.Fprintf(&b, "    - tcp://10.9.%d.%d:5432\n", i>>8, i&255)
	}
	return b.String()
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		text := large(n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				parse(b, text)
			}
		})
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		template := parse(b, large(n))
		names := []string{"h1.example.com", "a.one1.example.com", "a.b.any1.example.com", "eu-api1.example.com"}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, reason := template.Lookup(names[i%len(names)], 1); reason != event.Granted {
					b.Fatal(reason)
				}
			}
		})
	}
}

func BenchmarkSubTask(b *testing.B) {
	template := parse(b, large(100_000))
	b.Run("Under", func(b *testing.B) {
		for b.Loop() {
			under(b, template, template)
		}
	})
	child := under(b, template, template)
	b.Run("Within", func(b *testing.B) {
		for b.Loop() {
			if _, err := child.Within(template, 1); err != nil {
				b.Fatal(err)
			}
		}
	})
}
