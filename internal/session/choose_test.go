package session

import (
	"context"
	"errors"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// scripted is a driver that does what its fields say, and notes the calls that it gets.
type scripted struct {
	transport.NoSetUp
	name                         string
	rate                         float64
	noOffer, noProbe, dialResult error
	declined                     bool
	calls                        *[]string
}

func (d *scripted) note(call string)                                  { *d.calls = append(*d.calls, call+" "+d.name) }
func (d *scripted) Names() []string                                   { return []string{d.name} }
func (d *scripted) Offer(*transport.Client) (transport.Dialer, error) { return d, d.noOffer }
func (d *scripted) Expect()                                           { d.note("expect") }
func (d *scripted) Decline()                                          { d.declined = d.name == "once" }

func (d *scripted) Answer(transport.Session, *wire.Hello, *wire.Welcome) (transport.Acceptor, error) {
	return nil, nil
}

func (d *scripted) Predict() []negotiate.Choice {
	return []negotiate.Choice{{Transport: d.name, BytesPerSecond: d.rate}}
}

func (d *scripted) Probe(context.Context) error {
	d.note("probe")
	return d.noProbe
}

func (d *scripted) Dial(context.Context, string) error {
	if d.declined {
		return transport.ErrDeclined
	}
	d.note("dial")
	return d.dialResult
}

func TestTheBestTransportThatWorksIsChosen(t *testing.T) {
	broken := errors.New("it is broken; mend it")
	for name, c := range map[string]struct {
		drivers []scripted
		named   string
		want    string
	}{
		"the preferred one": {[]scripted{{name: "a", rate: 2}, {name: "b", rate: 3}}, "", "expect a, probe a, dial a"},
		"a clearly faster one": {[]scripted{{name: "a", rate: 1}, {name: "b", rate: 2}}, "",
			"expect b, probe b, a is not used: b should be clearly faster on this path, dial b"},
		"no offer": {[]scripted{{name: "a", rate: 1, noOffer: broken}, {name: "b", rate: 1}}, "",
			"expect b, probe b, a is not used: at the client, it is broken; mend it, dial b"},
		"a failed probe": {[]scripted{{name: "a", rate: 1, noProbe: broken}, {name: "b", rate: 1}}, "",
			"expect a, probe a, probe b, a is not used: at the client, it is broken; mend it, dial b"},
		"a declined driver is passed over in silence": {[]scripted{{name: "a", rate: 1, dialResult: broken}, {name: "once", rate: 1}, {name: "b", rate: 1}}, "",
			"expect a, probe a, dial a, a is not used: it is broken; mend it, dial b"},
		"a named one is not replaced": {[]scripted{{name: "a", rate: 9}, {name: "b", rate: 1, dialResult: broken}}, "b",
			"expect b, probe b, dial b, cannot use b: it is broken; mend it, or leave out --transport"},
	} {
		var calls []string
		var table transport.Table
		for _, d := range c.drivers {
			d.calls = &calls
			table = append(table, &d)
		}
		client := oneLaneClient(t, DialOptions{Drivers: table, Transport: c.named, Tuned: func(text string) { calls = append(calls, text) }})
		if err := client.chooseTransport(t.Context()); err != nil {
			calls = append(calls, err.Error())
			check.Error(t, err, job.ErrConnection)
			if Obstacle(err).Detail() != broken.Error() {
				t.Errorf("%s: the obstacle is %q", name, Obstacle(err).Detail())
			}
		}
		if got := strings.Join(calls, ", "); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestAClientWithNoKnownTransportIsRefused(t *testing.T) {
	_, _, err := new(Registry).Accept(nil, &wire.Hello{Transports: []string{"b"}}, Offer{Drivers: transport.Table{&scripted{name: "a"}}})
	check.Error(t, err, job.ErrConnection, "share no transport")
}
