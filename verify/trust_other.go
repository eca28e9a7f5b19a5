//go:build !windows

package verify

func systemFolder() string { return "/etc/assay" }
