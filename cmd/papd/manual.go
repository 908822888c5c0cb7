//go:build manual

package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"
)

// With the tag "manual" the program writes its man pages and shell completions
// instead of running. The tag keeps a Markdown renderer out of the real binary.
func init() {
	if len(os.Args) != 3 {
		log.Fatal("usage: go run -tags manual ./cmd/papd DIRECTORY VERSION")
	}
	if err := writeManual(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func writeManual(dir, release string) error {
	root := rootCommand()
	root.DisableAutoGenTag = true
	pages := filepath.Join(dir, "man")
	return errors.Join(
		os.MkdirAll(pages, 0o755),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "papd " + release, Manual: "papd manual"}, pages),
		root.GenBashCompletionFileV2(filepath.Join(dir, "bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "zsh")),
		root.GenFishCompletionFile(filepath.Join(dir, "fish"), true),
	)
}
