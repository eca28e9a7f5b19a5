package web

import (
	"strconv"
)

// A pager says which part of a list a page shows.
type pager struct {
	First, Last, Total int
	// Previous and Next are the addresses of those pages, if they exist.
	Previous, Next string
}

// pager describes a page that shows some items of a list, after as many as the field says.
func (req *request) pager(field string, pageSize, shown, total int) pager {
	address := func(skip int) string { return req.with(field, strconv.Itoa(skip)) }
	return newPager(int(req.number(field)), pageSize, shown, total, address)
}

func newPager(skip, pageSize, shown, total int, address func(skip int) string) pager {
	p := pager{First: skip + 1, Last: skip + shown, Total: total}
	if skip > 0 {
		p.Previous = address(max(min(skip, total)-pageSize, 0))
	}
	if shown > 0 && p.Last < total {
		p.Next = address(p.Last)
	}
	return p
}
