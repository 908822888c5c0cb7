package egress

import (
	"slices"
	"testing"

	"github.com/papd/papd/pkg/event"
)

func TestKernelAndLogShareTheirReasons(t *testing.T) {
	inKernel := slices.Sorted(slices.Values(reasons[bpfReasonGRANTED+1:]))
	if inLog := slices.Sorted(slices.Values(event.Denials())); !slices.Equal(inKernel, inLog) {
		t.Errorf("the kernel denies for %q, the log for %q", inKernel, inLog)
	}
	if reasons[bpfReasonNO_VERDICT] != "" || reasons[bpfReasonGRANTED] != event.Granted {
		t.Errorf("zero must be no reason, and one the grant: %q", reasons)
	}
}
