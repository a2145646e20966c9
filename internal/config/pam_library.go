//go:build linux && !nordma

package config

import (
	"context"
	"sync"

	"github.com/ebitengine/purego"
)

// These are from <security/_pam_types.h>.
const (
	pamConversationError = 19
	pamSilent            = 0x8000
)

// pamConversation is struct pam_conv. Its second field is for data that haul does not need.
type pamConversation struct{ answer, _ uintptr }

// pamLibrary has the functions of libpam, which is loaded when it is first needed. So haul needs no cgo, and runs without it.
type pamLibrary struct {
	start        func(service, user string, conversation *pamConversation, handle *uintptr) int32
	checkAccount func(handle uintptr, flags int32) int32
	describe     func(handle uintptr, status int32) string
	end          func(handle uintptr, status int32) int32
	// conversation answers no question, as there is nobody to ask.
	conversation pamConversation
	// turn admits one check at a time, since not all modules are safe for concurrent use.
	turn chan struct{}
}

var loadPAM = sync.OnceValues(func() (*pamLibrary, error) {
	library, err := purego.Dlopen("libpam.so.0", purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	pam := &pamLibrary{turn: make(chan struct{}, 1)}
	purego.RegisterLibFunc(&pam.start, library, "pam_start")
	purego.RegisterLibFunc(&pam.checkAccount, library, "pam_acct_mgmt")
	purego.RegisterLibFunc(&pam.describe, library, "pam_strerror")
	purego.RegisterLibFunc(&pam.end, library, "pam_end")
	pam.conversation.answer = purego.NewCallback(func() int { return pamConversationError })
	return pam, nil
})

// askPAM returns why PAM's account modules refuse an account, or "". It fails only if ctx ends first.
func askPAM(ctx context.Context, account string) (refusal string, err error) {
	pam, loadErr := loadPAM()
	if loadErr != nil {
		return "cannot be checked, as libpam cannot be loaded", nil //nolint:nilerr // The settings stay usable, and say why each user is refused.
	}
	select {
	case pam.turn <- struct{}{}:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	// A call into C cannot be interrupted, so this goroutine may outlast ctx. It keeps the turn, and so is the only one.
	answer := make(chan string, 1)
	go func() {
		answer <- pam.refusal(account)
		<-pam.turn
	}()
	select {
	case refusal = <-answer:
		return refusal, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// refusal is empty also for a password that only has to be changed.
func (pam *pamLibrary) refusal(account string) string {
	var handle uintptr
	status := pam.start(pamService, account, &pam.conversation, &handle)
	if status == pamSuccess {
		status = pam.checkAccount(handle, pamSilent)
		defer pam.end(handle, status)
	}
	if status == pamSuccess || status == pamNewTokenRequired {
		return ""
	}
	return "is refused by PAM (" + pam.describe(handle, status) + ")"
}
