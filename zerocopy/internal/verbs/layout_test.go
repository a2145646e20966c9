//go:build linux && !nordma

package verbs

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

type extent int

const (
	// prefix is a struct that the library allocates.
	prefix extent = iota
	// whole is one that lies in an array or in another struct, or that the library reads.
	whole
	// roomy is one that the library fills, and that newer versions make longer.
	roomy
)

// The C compiler checks each claim about the header, so nothing needs to run.
func TestLayoutMatchesTheHeader(t *testing.T) {
	lab.NeedProgram(t, "gcc")
	lab.NeedFile(t, "/usr/include/infiniband/verbs.h")
	source := "#include <stddef.h>\n#include <infiniband/verbs.h>\n#include <rdma/rdma_user_cm.h>\n"
	claim := func(format string, args ...any) {
		source += fmt.Sprintf("_Static_assert(%[1]s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	for _, s := range []struct {
		name   string
		mirror reflect.Type
		extent extent
	}{
		{"ibv_context", reflect.TypeFor[cContext](), prefix},
		{"ibv_comp_channel", reflect.TypeFor[cChannel](), prefix},
		{"ibv_mr", reflect.TypeFor[cMR](), prefix},
		{"ibv_qp", reflect.TypeFor[cQP](), prefix},
		{"ibv_device_attr", reflect.TypeFor[cDeviceAttr](), whole},
		{"ibv_port_attr", reflect.TypeFor[cPortAttr](), roomy},
		{"ibv_async_event", reflect.TypeFor[cAsyncEvent](), whole},
		{"ibv_wc", reflect.TypeFor[Completion](), whole},
		{"ibv_ah_attr", reflect.TypeFor[cAHAttr](), whole},
		{"ibv_srq_attr", reflect.TypeFor[cSRQAttr](), whole},
		{"ibv_srq_init_attr", reflect.TypeFor[cSRQInitAttr](), whole},
		{"ibv_qp_init_attr", reflect.TypeFor[cQPInitAttr](), whole},
		{"ibv_qp_attr", reflect.TypeFor[cQPAttr](), whole},
		{"ibv_sge", reflect.TypeFor[Buffer](), whole},
		{"ibv_send_wr", reflect.TypeFor[cSendWR](), whole},
		{"ibv_recv_wr", reflect.TypeFor[cRecvWR](), whole},
		{"rdma_ucm_create_id", reflect.TypeFor[cCreateID](), whole},
		{"rdma_ucm_set_option", reflect.TypeFor[cSetOption](), whole},
		{"rdma_ucm_resolve_ip", reflect.TypeFor[cResolveIP](), whole},
		{"rdma_ucm_resolve_route", reflect.TypeFor[cResolveRoute](), whole},
		{"rdma_ucm_get_event", reflect.TypeFor[cGetEvent](), whole},
		{"rdma_ucm_event_resp", reflect.TypeFor[cEvent](), roomy},
		{"rdma_ucm_query", reflect.TypeFor[cQuery](), whole},
		{"rdma_ucm_query_route_resp", reflect.TypeFor[cRoute](), roomy},
	} {
		claim("sizeof(struct %s) %s %d", s.name, [...]string{">=", "==", "<="}[s.extent], s.mirror.Size())
		for field := range s.mirror.Fields() {
			if field.Name != "_" {
				claim("offsetof(struct %s, %s) == %d", s.name, field.Tag.Get("c"), field.Offset)
				claim("sizeof(((struct %s *)0)->%s) == %d", s.name, field.Tag.Get("c"), field.Type.Size())
			}
		}
	}
	for name, value := range map[string]uint32{
		"ACCESS_LOCAL_WRITE": accessLocalWrite, "ACCESS_RELAXED_ORDERING": accessRelaxed, "WR_SEND": opSend, "SEND_SIGNALED": sendSignaled,
		"PORT_ACTIVE": portActive, "SRQ_LIMIT": srqLimit, "QPT_RC": typeRC, "QPT_UD": typeUD,
		"QPS_INIT": stateInit, "QPS_RTR": stateRTR, "QPS_RTS": stateRTS, "WC_SUCCESS": 0,
		"EVENT_CQ_ERR": eventCQError, "EVENT_DEVICE_FATAL": eventDeviceFatal,
		"EVENT_SRQ_ERR": eventSRQError, "EVENT_SRQ_LIMIT_REACHED": eventSRQLimit,
		"QP_STATE": withState, "QP_ACCESS_FLAGS": withAccessFlags, "QP_PKEY_INDEX": withPKeyIndex, "QP_PORT": withPort,
		"QP_QKEY": withQKey, "QP_AV": withRoute, "QP_PATH_MTU": withPathMTU, "QP_TIMEOUT": withTimeout,
		"QP_RETRY_CNT": withRetryCount, "QP_RNR_RETRY": withRNRRetry, "QP_RQ_PSN": withRQPSN, "QP_SQ_PSN": withSQPSN,
		"QP_MAX_QP_RD_ATOMIC": withMaxRdAtomic, "QP_MAX_DEST_RD_ATOMIC": withMaxDestRdAtomic,
		"QP_MIN_RNR_TIMER": withMinRNRTimer, "QP_DEST_QPN": withDestQP,
		"MTU_256": mtuCode(256), "MTU_1024": mtuCode(1024), "MTU_4096": mtuCode(4096),
	} {
		claim("IBV_%s == %d", name, value)
	}
	for name, value := range map[string]uint32{
		"USER_CM_CMD_CREATE_ID": commandCreateID, "USER_CM_CMD_RESOLVE_IP": commandResolveIP, "USER_CM_CMD_RESOLVE_ROUTE": commandResolveRoute,
		"USER_CM_CMD_QUERY_ROUTE": commandQueryRoute, "USER_CM_CMD_GET_EVENT": commandGetEvent, "USER_CM_CMD_SET_OPTION": commandSetOption,
		"PS_TCP": portSpaceTCP, "OPTION_ID": optionID, "OPTION_ID_TOS": optionTOS,
	} {
		claim("RDMA_%s == %d", name, value)
	}
	compile := exec.Command("gcc", "-fsyntax-only", "-x", "c", "-")
	compile.Stdin = strings.NewReader(source)
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestEveryFunctionIsInTheLibrary(t *testing.T) {
	lab.NeedFile(t, "/usr/include/infiniband/verbs.h")
	if err := Load(); err != nil {
		t.Fatal(err)
	}
	const retryExceeded = 12
	if err := (&Completion{status: retryExceeded}).Err(); err == nil || !strings.Contains(err.Error(), "retry") {
		t.Errorf("a status reads %v", err)
	}
	if err := resolve("libmissing.so.1", nil); err == nil {
		t.Error("a missing library was loaded")
	}
}

func TestTimeoutsRoundUp(t *testing.T) {
	for timeout, want := range map[time.Duration]uint8{0: 1, 67 * time.Millisecond: 14, 68 * time.Millisecond: 15, 500 * time.Millisecond: 17} {
		if got := timeoutCode(timeout); got != want {
			t.Errorf("%v has the code %d, want %d", timeout, got, want)
		}
	}
}
