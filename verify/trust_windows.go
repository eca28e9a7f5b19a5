package verify

import (
	"path/filepath"

	"golang.org/x/sys/windows"
)

// systemFolder asks Windows, because any user can change the variable ProgramData.
func systemFolder() string {
	dir, err := windows.KnownFolderPath(windows.FOLDERID_ProgramData, 0)
	if err != nil {
		dir = `C:\ProgramData`
	}
	return filepath.Join(dir, "assay")
}
