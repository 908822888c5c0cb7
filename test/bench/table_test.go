package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A rival is one way to do a job. Each call of round does it again and says
// how long it took.
type rival struct {
	name  string
	round func() time.Duration
}

// compare runs the rivals in turn, in a new order each round, and prints each
// one's time and its ratio to the first one's in the same round, and what it adds to that.
func compare(b *testing.B, job string, rounds int, rivals ...rival) {
	b.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	times := make([][]float64, len(rivals))
	for round := -1; round < rounds; round++ { // one to warm up
		for _, i := range random.Perm(len(rivals)) {
			if took := rivals[i].round(); round >= 0 {
				times[i] = append(times[i], float64(took))
			}
		}
	}
	fmt.Printf("%s (%d rounds)\n", job, rounds)
	for i, r := range rivals {
		fmt.Printf("    %-44s %10s", r.name, short(time.Duration(quantile(times[i], 0.5))))
		if i > 0 {
			ratios, added := make([]float64, rounds), make([]float64, rounds)
			for round := range ratios {
				ratios[round], added[round] = times[i][round]/times[0][round], times[i][round]-times[0][round]
			}
			fmt.Printf("   %.3fx the time (quartiles %.3f-%.3f)", quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
			if more := time.Duration(quantile(added, 0.5)); more > 0 {
				fmt.Printf(", +%s", short(more))
			}
		}
		fmt.Println()
	}
	b.ReportMetric(0, "ns/op") // the table is the result
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// short keeps three digits.
func short(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
