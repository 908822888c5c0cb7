//go:build subverted

package control

import (
	"errors"
	"os"
	"syscall"
)

// fault obeys PAPD_FAULT=STEP:error, STEP:crash or STEP:hang.
func fault(step string) error {
	switch os.Getenv("PAPD_FAULT") {
	case step + ":error":
		return errors.New("an injected fault")
	case step + ":crash":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case step + ":hang":
		select {}
	}
	return nil
}
