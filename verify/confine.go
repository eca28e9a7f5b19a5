package verify

// checkConfinement refuses a release that has permissions, because this client cannot enforce them, and one that has
// none if the trust requires them.
func (r *Release) checkConfinement(t Trust) error {
	switch {
	case len(r.launch.Command) == 0:
	case r.manifest.Contents().Permissions != nil || r.launch.Permissions != nil:
		return problemf(Unconfined, "%s must run confined, and this version of Assay cannot confine it", r.pin.Name)
	case t.RequireConfined:
		return problemf(Unconfined, "%s runs unconfined, and your trust settings allow only confined servers", r.pin.Name)
	}
	return nil
}

// restrictConfinement keeps the stricter choice of t and other for each setting about confinement.
func (t *Trust) restrictConfinement(other Trust) {
	t.RequireConfined = t.RequireConfined || other.RequireConfined
	if t.RequireConfined || other.AllowUnconfined != nil && !*other.AllowUnconfined {
		t.AllowUnconfined = new(false)
	}
	if other.AllowPinHosts != nil && !*other.AllowPinHosts {
		t.AllowPinHosts = new(false)
	}
}
