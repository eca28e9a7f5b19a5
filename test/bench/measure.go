package main

import (
	"math"
	"slices"
	"time"
)

// minTurns keeps a median meaningful, however slow the work.
const minTurns = 5

// A side does its work once, and returns how long the part that counts took.
type side func() (time.Duration, error)

// timed makes a side of work that counts whole.
func timed(work func() error) side {
	return func() (time.Duration, error) {
		began := time.Now()
		err := work()
		return time.Since(began), err
	}
}

// samples are sorted.
type samples []time.Duration

// quantile returns the time, in milliseconds, within which that share of the samples ended.
func (s samples) quantile(share float64) float64 {
	return float64(s[int(share*float64(len(s)-1)+0.5)]) / float64(time.Millisecond)
}

func (s samples) median() float64 { return s.quantile(0.5) }

// alternate runs the two in turns, each first in every other turn, so that noise hits both alike.
// The first turn warms up, and is left out.
func (b *bench) alternate(work, baseline side) (ofWork, ofBaseline samples, err error) {
	return b.alternateUpTo(math.MaxInt, work, baseline)
}

func (b *bench) alternateUpTo(turns int, work, baseline side) (ofWork, ofBaseline samples, err error) {
	sides, taken := [2]side{work, baseline}, [2]samples{}
	var end time.Time
	for turn := 0; turn <= minTurns || turn < turns && time.Now().Before(end); turn++ {
		if err := b.ctx.Err(); err != nil {
			return nil, nil, err
		}
		for _, i := range [2]int{turn % 2, 1 - turn%2} {
			took, err := sides[i]()
			if err != nil {
				return nil, nil, err
			}
			taken[i] = append(taken[i], took)
		}
		if turn == 0 {
			taken, end = [2]samples{}, time.Now().Add(2*b.time)
		}
	}
	slices.Sort(taken[0])
	slices.Sort(taken[1])
	return taken[0], taken[1], nil
}
