package sandbox

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

const reportSocket = syscall.SOCK_SEQPACKET

// The folders that exist only in the sandbox.
const (
	insideHome = insideFiles + "/home"
	insideTemp = insideFiles + "/tmp"
)

func (b *box) start() (*proctree.Tree, error) {
	bundles, err := b.bundles()
	if err != nil {
		return nil, err
	}
	c := jail.Config{Program: b.program, Dir: b.dir, Names: egress.Names(), Listeners: b.proxy.Listeners()}
	c.Args, c.Env = b.inside(insideHome, insideTemp, insideFiles)
	folders := []string{b.dir}
	for _, path := range b.spec.Empty {
		folders = append(folders, absolute(b.dir, path))
	}
	c.Entries, c.Writes = b.layout.entries(folders, bundles), b.layout.linuxRules()
	c.WatchReads = b.spec.WatchReads

	// This path still works after an upgrade has replaced the binary.
	cmd := childCommand(b.cmd, "/proc/self/exe", []string{jail.Name})
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP},
	}
	return b.startJail(cmd, c)
}

// linuxRules returns the rules with the folders that exist only in the sandbox.
func (l *layout) linuxRules() jail.WriteRules {
	rules := l.rules
	rules.Own = []string{insideHome, insideTemp, "/dev/shm"}
	if l.install != "" {
		rules.Own = append(rules.Own, l.install)
	}
	// Landlock's right to write in /tmp would extend to a granted folder below it, past the broker.
	if slices.ContainsFunc(rules.Granted, func(dir string) bool { return jail.Within(dir, "/tmp") }) {
		rules.Granted = append(slices.Clone(rules.Granted), "/tmp")
	} else {
		rules.Own = append(rules.Own, "/tmp")
	}
	return rules
}

// namespaceAdvice names the setting that keeps this user from making namespaces, and its cure.
func namespaceAdvice() string {
	setting := func(name string) string {
		data, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(data))
	}
	program, _ := os.Executable()
	return adviceFor(setting, program)
}

func adviceFor(setting func(name string) string, program string) string {
	switch {
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		profile := fmt.Sprintf("abi <abi/4.0>, profile assay %q flags=(unconfined) { userns, }", program)
		return "; AppArmor keeps programs from using user namespaces, as it does on Ubuntu since 24.04. " +
			"To allow Assay, run: echo " + diff.ShellWord(profile) + " | sudo tee /etc/apparmor.d/assay && " +
			"sudo apparmor_parser -r /etc/apparmor.d/assay"
	case setting("user/max_user_namespaces") == "0":
		return "; user namespaces are turned off, and an administrator can raise user.max_user_namespaces"
	case setting("kernel/unprivileged_userns_clone") == "0":
		return "; user namespaces are turned off, and an administrator can set kernel.unprivileged_userns_clone to 1"
	}
	return "; it needs user namespaces, which a container often forbids"
}
