package tcp

import (
	"net"
	"testing"
)

func TestAllButBBRYieldToLoss(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for name, want := range map[string]bool{"reno": true, BBR: false} {
		t.Run(name, func(t *testing.T) {
			socket, _, err := Dial(t.Context(), listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer socket.Close()
			control(socket, func(fd int) { setCongestion(fd, name) })
			if Congestion(socket) != name {
				t.Skipf("this account may not choose %s", name)
			}
			control(socket, func(fd int) {
				if got := traffic(fd).Yields; got != want {
					t.Errorf("Yields = %v", got)
				}
			})
		})
	}
}
