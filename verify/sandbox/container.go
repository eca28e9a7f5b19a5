package sandbox

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/proctree"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// isContainerRuntime reports whether a command is trusted to confine what it runs. The runtime itself runs
// unconfined, so a project's own program does not count, whatever its name.
func isContainerRuntime(cmd *exec.Cmd, spec *Spec) bool {
	name := strings.TrimSuffix(strings.ToLower(filepath.Base(cmd.Path)), ".exe")
	if !slices.Contains([]string{"docker", "podman", "nerdctl"}, name) || !filepath.IsAbs(cmd.Path) {
		return false
	}
	if foundInPath := filepath.Base(cmd.Args[0]) == cmd.Args[0]; foundInPath {
		return true
	}
	dir, err := filepath.Abs(cmd.Dir)
	project := realPath(absolute(dir, spec.Project))
	return err == nil && (holdsHome(project) || !jail.Within(realPath(filepath.Dir(cmd.Path)), project))
}

// startContainer confines an image by the flags of "docker run", since the container is not a child of its command.
func startContainer(cmd *exec.Cmd, spec *Spec) (*Process, error) {
	args, err := containerArgs(cmd.Args, spec)
	if err != nil {
		return nil, err
	}
	cmd.Args = args
	tree, err := proctree.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &Process{Tree: tree}, nil
}

// containerArgs accepts only options that give a container nothing of the machine.
func containerArgs(args []string, spec *Spec) ([]string, error) {
	p := spec.Permissions
	if len(p.Hosts)+len(p.Read)+len(p.Write) > 0 {
		return nil, unavailablef("Docker's flags cannot limit an image to some hosts, or protect files in a folder")
	}
	if len(args) < 3 || args[1] != "run" {
		return nil, unavailablef("of a container runtime's commands, only run can be confined")
	}
	for i := 2; i < len(args) && strings.HasPrefix(args[i], "-"); i++ {
		switch option, _, joined := strings.Cut(args[i], "="); option {
		case "-i", "--interactive", "--rm", "--init", "--read-only":
		case "-e", "--env", "--pull", "--platform", "--entrypoint":
			if !joined {
				i++
			}
		default:
			return nil, unavailablef("the option %.40q could give the container more than its permissions", option)
		}
	}
	limits := strings.Fields("--network=none --read-only --tmpfs=/tmp --cap-drop=ALL --security-opt=no-new-privileges")
	return slices.Concat(args[:2], limits, args[2:]), nil
}

// childCommand returns another command with the streams of cmd.
func childCommand(cmd *exec.Cmd, program string, args []string) *exec.Cmd {
	return &exec.Cmd{Path: program, Args: args, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr}
}
