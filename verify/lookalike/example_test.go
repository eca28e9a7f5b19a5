package lookalike_test

import (
	"fmt"

	"github.com/assay-mcp/assay/verify/lookalike"
)

func ExampleIndex_Check() {
	var catalog lookalike.Index
	catalog.Add("com.stripe/payments")
	catalog.Add("org.shop/payments")
	for _, m := range catalog.Check("com.str1pe/payments") {
		fmt.Printf("%s, %s: %s\n", m.Level, m.Name, m.Message)
	}
	// Output:
	// lookalike, com.stripe/payments: the namespace "com.str1pe" has characters that make it look like "com.stripe"
	// notice, org.shop/payments: the product "payments" is the same as "payments"
}
