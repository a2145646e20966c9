package filter

import (
	"testing"

	"haul/internal/lab/check"
)

func TestMain(m *testing.M) { check.Seeded(m) }
