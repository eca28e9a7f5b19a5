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
	skip := int(req.number(field))
	p := pager{First: skip + 1, Last: skip + shown, Total: total}
	if skip > 0 {
		p.Previous = req.with(field, strconv.Itoa(max(min(skip, total)-pageSize, 0)))
	}
	if shown > 0 && p.Last < total {
		p.Next = req.with(field, strconv.Itoa(p.Last))
	}
	return p
}
