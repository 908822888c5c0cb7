package activity

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// A Key is the public half of what signs a log.
type Key struct {
	text     string
	verifier note.Verifier
}

func (k Key) String() string { return k.text }

// ParseKey reads what [Key.String] returned, as a person may have saved it.
func ParseKey(text []byte) (k Key, err error) {
	k.text = string(trim(text))
	if k.verifier, err = note.NewVerifier(k.text); err != nil {
		return Key{}, errors.New("not a public key; save what papd log key prints")
	}
	return k, nil
}

// KeyOf returns the public key of the log in dir, on the host that writes it.
func KeyOf(dir string) (Key, error) {
	key, _, err := readKey(dir)
	return key, err
}

// keyPath is beside the log, so that a copy of the log does not take it along.
func keyPath(dir string) string { return filepath.Clean(dir) + ".key" }

const keyFormat = "papd.key/1"

func readKey(dir string) (Key, note.Signer, error) {
	text, err := os.ReadFile(keyPath(dir))
	if err != nil {
		return Key{}, nil, err
	}
	if words := strings.Fields(string(trim(text))); len(words) == 3 && words[0] == keyFormat {
		public, publicErr := ParseKey([]byte(words[1]))
		private, privateErr := note.NewSigner(words[2])
		if publicErr == nil && privateErr == nil && private.KeyHash() == public.verifier.KeyHash() {
			return public, private, nil
		}
	}
	return Key{}, nil, fmt.Errorf("%s is not a key in format %s; restore it, or remove it to sign later records with a new one", keyPath(dir), keyFormat)
}

func readOrMakeKey(dir string) (Key, note.Signer, error) {
	if public, private, err := readKey(dir); !errors.Is(err, fs.ErrNotExist) {
		return public, private, err
	}
	private, public, err := note.GenerateKey(rand.Reader, "papd-log-"+strings.ToLower(rand.Text()[:12]))
	if err == nil {
		err = WriteWhole(keyPath(dir), fmt.Appendf(nil, "%s\n%s\n%s\n", keyFormat, public, private))
	}
	if err != nil {
		return Key{}, nil, err
	}
	return readKey(dir)
}
