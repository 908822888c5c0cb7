package evidence

import (
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
