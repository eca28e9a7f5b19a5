package gateway

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/policy"
)

// riskMemory is how long after a principal's last labelled call their labels are kept. The
// gateway cannot tell where a conversation ends, and connecting again must forget nothing.
const riskMemory = 8 * time.Hour

// A localExposure has the risk labels of a single instance. It grows only with the principals
// that an issuer vouches for.
type localExposure struct {
	mu     sync.Mutex
	labels map[string]labelled
	swept  time.Time
}

type labelled struct {
	risk policy.Risk
	time time.Time
}

func (e *localExposure) AddRisk(_ context.Context, subject string, add policy.Risk) (policy.Risk, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.swept) > pruneGap {
		e.swept = time.Now()
		maps.DeleteFunc(e.labels, func(_ string, l labelled) bool { return time.Since(l.time) > riskMemory })
	}
	if add != 0 {
		e.labels[subject] = labelled{e.labels[subject].risk | add, time.Now()}
	}
	return e.labels[subject].risk, nil
}
