package strictyaml

import (
	"io"
	"os"
)

// ReadFile returns a file's text, or of one that is too large just enough for
// Read to refuse it.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}
