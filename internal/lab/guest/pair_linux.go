package guest

import (
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

const bootLimit = 4 * time.Minute

// Guest is one emulated host. Its eth0 has an MTU of 9000.
type Guest struct {
	Address string

	agent   *rpc.Client
	console string
}

// Console returns what the kernel and the emulator have printed.
func (g *Guest) Console() string {
	text, _ := os.ReadFile(g.console)
	return string(text)
}

// Pair is two guests and the cable between them. Reset gives them their RDMA devices.
type Pair struct {
	A, B *Guest

	cable
	dir       string
	emulators []*os.Process
	sockets   []io.Closer
	workers   sync.WaitGroup
}

// Boot returns when both guests take commands. Need must have passed. The
// guests end at Close, or with this process.
func Boot(programs ...Program) (_ *Pair, err error) {
	p := new(Pair)
	p.dir, err = os.MkdirTemp("", "haul-guests-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	image, err := buildImage(filepath.Join(p.dir, "image"), programs)
	if err != nil {
		return nil, err
	}
	var guests [2]*Guest
	var controls, plugs [2]*os.File
	for i := range guests {
		guests[i] = &Guest{Address: fmt.Sprintf("192.0.2.%d", i+1), console: filepath.Join(p.dir, fmt.Sprint("console", i))}
		controls[i], plugs[i], err = p.launch(guests[i], i+1, image)
		if err != nil {
			return nil, err
		}
	}
	p.workers.Go(func() { p.forward(plugs[0], plugs[1]) })
	p.workers.Go(func() { p.forward(plugs[1], plugs[0]) })
	for i, g := range guests {
		_ = controls[i].SetReadDeadline(time.Now().Add(bootLimit))
		if _, err := controls[i].Read(make([]byte, 1)); err != nil {
			return nil, fmt.Errorf("a guest did not boot: %w\n%s", err, g.Console())
		}
		_ = controls[i].SetReadDeadline(time.Time{})
		g.agent = rpc.NewClient(controls[i])
	}
	p.A, p.B = guests[0], guests[1]
	// The image is large, and a test that is killed never calls Close.
	return p, os.RemoveAll(filepath.Dir(image))
}

// launch returns this side's sockets to a guest's agent and to its network card.
func (p *Pair) launch(g *Guest, number int, image string) (control, plug *os.File, err error) {
	cmd := exec.Command(emulator,
		// Emulating these two takes longer than software's ways around them.
		"-accel", "tcg", "-cpu", "max,pclmulqdq=off,erms=off", "-m", "1G", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", filepath.Join(kernelDir(), "vmlinuz"), "-initrd", image,
		// A busy host fails the kernel's check of its timer, and its self-tests are slow.
		"-append", "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests mitigations=off address="+g.Address,
		"-chardev", "socket,id=agent,fd=3", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
		"-netdev", "socket,id=cable,fd=4", "-device", fmt.Sprintf("virtio-net-pci,netdev=cable,romfile=,mac=02:00:00:00:00:%02x", number),
	)
	for _, own := range []**os.File{&control, &plug} {
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, nil, err
		}
		theirs := os.NewFile(uintptr(ends[1]), "the emulator's socket")
		defer theirs.Close()
		*own = os.NewFile(uintptr(ends[0]), "socket to a guest")
		p.sockets, cmd.ExtraFiles = append(p.sockets, *own), append(cmd.ExtraFiles, theirs)
	}
	console, err := os.Create(g.console)
	if err != nil {
		return nil, nil, err
	}
	defer console.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = console, console, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	p.workers.Go(func() {
		runtime.LockOSThread() // the signal comes when the thread that started the child ends
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // it is killed
		}
	})
	if err := <-started; err != nil {
		return nil, nil, err
	}
	p.emulators = append(p.emulators, cmd.Process)
	return control, plug, nil
}

// Close ends the guests.
func (p *Pair) Close() {
	for _, process := range p.emulators {
		_ = process.Kill() // it may have ended
	}
	for _, socket := range p.sockets {
		socket.Close()
	}
	p.workers.Wait()
	_ = os.RemoveAll(p.dir)
}
