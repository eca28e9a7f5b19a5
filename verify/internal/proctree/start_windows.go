package proctree

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// prepare has cmd start suspended, so that it is in its job before it can start another process,
// and without a console window, which a desktop application would otherwise show.
func prepare(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW}
	if cmd.Err != nil {
		return cmd.Err
	}
	// Start would add the extension to a path such as .\server itself, after it is too late to quote.
	path := cmd.Path
	if filepath.IsLocal(path) || filepath.VolumeName(path) == "" && strings.HasPrefix(path, ".") {
		path = filepath.Join(cmd.Dir, path)
	}
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = exec.LookPath(path)
	}
	if cmd.Path = path; err != nil || !isBatch(path) {
		return err
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	// Otherwise the script's "node" would be a repository's own node.exe, if it had one.
	cmd.Path, cmd.Env = filepath.Join(system, "cmd.exe"), append(cmd.Environ(), "NoDefaultCurrentDirectoryInExePath=1")
	cmd.SysProcAttr.CmdLine, err = batchLine(path, cmd.Args[1:])
	return err
}

// resume lets a suspended process run. os/exec keeps no handle of its thread, so that is looked up.
func resume(pid uint32) error {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(snapshot)
	outcome := errors.New("the process has no thread to resume")
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	for err = windows.Thread32First(snapshot, &entry); err == nil; err = windows.Thread32Next(snapshot, &entry) {
		if entry.OwnerProcessID != pid {
			continue
		}
		thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
		if err == nil {
			_, err = windows.ResumeThread(thread)
			_ = windows.CloseHandle(thread)
		}
		if outcome != nil {
			outcome = err
		}
	}
	return outcome
}
