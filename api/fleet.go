package api

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/api/internal/throttle"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// A whole office may check in from one address, so that limit is far above the one for each device.
	checkInsAtOnce, checkInsPerSecond = 2000, 200
	// A device checks in when each guard starts and ends, and an editor starts many guards at once.
	deviceBurst, devicePeriod = 120, 10 * time.Minute
)

// The report is encoded in base64 twice.
var checkInBody = bodyLimit{2 * checkin.MaxBytes, "the check-in is larger than the limit of 1 MiB"}

const checkInPath = v1 + "/check-ins"

func (s *server) fleetRoutes() []route {
	inventory, requests := s.registry.Fleet, s.registry.Requests
	return []route{
		{http.MethodPost, checkInPath, open, s.checkIn()},
		{http.MethodGet, v1 + "/fleet/devices", reader, get(s.devices)},
		{http.MethodGet, v1 + "/fleet/policies", reader, get(singlePage(inventory.Policies))},
		{http.MethodGet, v1 + "/fleet/changes", reader, get(s.seenChanges)},
		{http.MethodGet, v1 + "/fleet/old-clients", reader, get(singlePage(inventory.OldClients.List))},

		{http.MethodPost, v1 + "/requests", open, s.addRequest},
		{http.MethodGet, v1 + "/requests/state", open, get(func(ctx context.Context, q query) (model.Request, error) {
			return requests.Find(ctx, q.c.QueryParam("id"))
		})},
		{http.MethodGet, v1 + "/requests", reader, get(singlePage(requests.List))},
		{http.MethodPost, v1 + "/requests/answer", reviewer, post(smallBody, requests.Answer)},
	}
}

func (s *server) checkIn() echo.HandlerFunc {
	devices := throttle.Every(deviceBurst, devicePeriod, s.options.now())
	return s.uploads.admit(checkInBody.bytes, func(c echo.Context) error {
		return post(checkInBody, func(ctx context.Context, _ model.Actor, signed checkin.Signed) (health, error) {
			report, err := signed.Open(s.registry.Anchor().Origin)
			if err != nil {
				return health{}, model.Errorf(model.Invalid, "the check-in is refused: %v", err)
			}
			if wait := devices.TakeKey(report.Device.Hex(), s.options.now()); wait > 0 {
				setRetryAfter(c, wait)
				return health{}, model.Errorf(rateLimited,
					"too many check-ins from this device: the limit is %d in %s", deviceBurst, devicePeriod)
			}
			return health{OK: true}, s.registry.Fleet.CheckIn(ctx, report, s.signedInAs(c))
		})(c)
	})
}

// signedInAs returns the name that the issuer vouches for, whether or not that person has a role here. It returns ""
// for an API token, which many may share, and for a token that fails, because a check-in without a name is still
// worth having.
func (s *server) signedInAs(c echo.Context) string {
	secret, _ := bearerToken(c)
	if !s.isSignInToken(secret) {
		return ""
	}
	token, err := s.issuer.Verify(c.Request().Context(), secret)
	if err != nil {
		return ""
	}
	actor, _, _ := s.options.SignIn.person(token)
	return strings.TrimPrefix(string(actor), "oidc:")
}

func (s *server) devices(ctx context.Context, q query) (list body.List[model.Device], err error) {
	f := model.DeviceFilter{
		Ever: q.c.QueryParam("ever") == "true", Outdated: q.c.QueryParam("outdated") == "true",
		After: q.c.QueryParam("after"),
	}
	if err := cmp.Or(q.text("name", &f.Server.Name), q.text("version", &f.Server.Version)); err != nil {
		return list, err
	}
	if f.Server.Name == "" && f.Server.Version != "" {
		return list, model.Errorf(model.Invalid, "version needs name")
	}
	list.Items, err = s.registry.Fleet.Devices(ctx, f)
	if len(list.Items) == model.PageSize {
		list.Next = list.Items[model.PageSize-1].ID
	}
	return list, err
}

func (s *server) seenChanges(ctx context.Context, q query) (list body.List[model.SeenChange], err error) {
	var name manifest.Name
	if err = q.text("name", &name); err == nil {
		list.Items, err = s.registry.Fleet.Changes(ctx, name)
	}
	return list, err
}

// review adds what guards have seen to a review.
func (s *server) review(c echo.Context) error {
	return get(byRef(func(ctx context.Context, ref manifest.Ref) (model.Review, error) {
		review, err := s.registry.Reviews.ShowTo(ctx, callerOf(c).actor, ref)
		if err == nil {
			review.Seen, err = s.registry.Fleet.Changes(ctx, ref.Name)
		}
		return review, err
	}))(c)
}

// countMachines only logs a failure, because a decision that has been made must not be reported as failed.
func (s *server) countMachines(ctx context.Context, name manifest.Name, releases []model.Release) int {
	var versions []manifest.Version
	for _, r := range releases {
		versions = append(versions, r.Version)
	}
	n, err := s.registry.Fleet.Count(ctx, name, versions...)
	if err != nil {
		s.options.Log.Warn("cannot count the machines that have a release", "error", err)
	}
	return n
}

func (s *server) addRequest(c echo.Context) error {
	return post(smallBody, func(ctx context.Context, _ model.Actor, n model.NewRequest) (model.Request, error) {
		return s.registry.Requests.Add(ctx, n, s.signedInAs(c))
	})(c)
}

// noteOldClient records the sender of a request for the status, if it holds a status and does not say that it
// enforces the organisation's policy.
func (s *server) noteOldClient(c echo.Context) {
	peer, err := netip.ParseAddrPort(c.Request().RemoteAddr)
	if err != nil || c.QueryParam("size") == "" || c.QueryParam("enforces") == "policy" {
		return
	}
	if err := s.registry.Fleet.OldClients.Record(c.Request().Context(), peer.Addr(), callerOf(c).actor); err != nil {
		s.options.Log.Warn("cannot record an old client", "error", err)
	}
}
