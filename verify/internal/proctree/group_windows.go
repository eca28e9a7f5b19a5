package proctree

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A group is a job object. Windows ends its processes when the handle closes, also by a crash.
type group struct{ kill func() }

func startGroup(cmd *exec.Cmd) (group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return group{}, err
	}
	g := group{kill: sync.OnceFunc(func() { _ = windows.CloseHandle(job) })}
	if err := startInJob(cmd, job); err != nil {
		g.kill()
		return group{}, err
	}
	return g, nil
}

func startInJob(cmd *exec.Cmd, job windows.Handle) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return err
	}
	if err := prepare(cmd); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	pid := uint32(cmd.Process.Pid)
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, pid)
	if err == nil {
		err = windows.AssignProcessToJobObject(job, process)
		_ = windows.CloseHandle(process)
	}
	if err == nil {
		err = resume(pid)
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return err
}

// terminate is kill: Windows has no gentler signal for a process without a console of its own.
func (g group) terminate() { g.kill() }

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
	cmd.Path = path
	if err != nil || !isBatch(path) {
		return err
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	// Otherwise the script's "node" would be a repository's own node.exe, if it had one.
	cmd.Path = filepath.Join(system, "cmd.exe")
	cmd.Env = append(cmd.Environ(), "NoDefaultCurrentDirectoryInExePath=1")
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

// StartDetached starts a command that outlives this process and its console. It still ends with a job object that
// holds this process.
func StartDetached(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
	return cmd.Start()
}
