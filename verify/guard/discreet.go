package guard

import (
	"errors"
	"io/fs"
	"os"

	"github.com/assay-mcp/assay/verify"
)

// discreet words an error for the client of a [Conn], who may be on another machine. They can run
// no command here, and are not to learn of this one's files. The operator hears through Notice.
func (g *Guard) discreet(err error) error {
	if f, ok := errors.AsType[*failure](err); ok {
		bare := *f
		bare.advice = f.adviceAfar
		return &bare
	}
	if p, ok := errors.AsType[*verify.Problem](err); ok {
		bare := *p
		if p.Code != verify.Changed && p.Code != verify.Revoked && p.Code != verify.Quarantined {
			bare.Message = string(g.pin.Name) + " may not be used now (" + string(p.Code) + ")"
		}
		return &bare
	}
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError)) {
		g.options.Notice("a request is refused: " + err.Error())
		return errors.New("the request cannot be checked or logged now; the operator has been told why")
	}
	return err
}
