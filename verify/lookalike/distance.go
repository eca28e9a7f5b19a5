package lookalike

// distance counts the insertions, deletions, substitutions and swaps of neighbours that turn a into b,
// editing no stretch twice (optimal string alignment). Past limit it gives up, and returns limit+1.
func distance(a, b []rune, limit int) int {
	over := limit + 1
	if abs(len(a)-len(b)) > limit {
		return over
	}
	// Three rows for a name of usual length stay on the stack.
	var room [3 * 32]int
	cells, width := room[:], len(b)+1
	if 3*width > len(cells) {
		cells = make([]int, 3*width)
	}
	older, last, row := cells[:width], cells[width:2*width], cells[2*width:3*width]
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		// A path that strays further than limit from the diagonal costs more than limit.
		from, to := max(1, i-limit), min(len(b), i+limit)
		row[from-1] = min(i, over)
		best := row[from-1]
		for j := from; j <= to; j++ {
			cost := last[j-1]
			if a[i-1] != b[j-1] {
				cost = 1 + min(cost, last[j], row[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					cost = min(cost, older[j-2]+1)
				}
			}
			row[j], best = cost, min(best, cost)
		}
		if best > limit {
			return over
		}
		if to < len(b) {
			row[to+1] = over
		}
		older, last, row = last, row, older
	}
	return min(last[len(b)], over)
}

func abs(n int) int { return max(n, -n) }
