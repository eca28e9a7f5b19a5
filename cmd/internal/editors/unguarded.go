package editors

import "slices"

// WithoutGuard returns the servers that an editor starts without a guard, from this user's files and from those at
// the top of each project. It searches no deeper, so that it is quick, and it skips a file that cannot be read.
func WithoutGuard(projects []string) (servers []*Server) {
	places := OfUser()
	for _, root := range projects {
		places = append(places, existing(root)...)
	}
	read := map[string]bool{}
	for _, place := range places {
		if read[place.Path] {
			continue
		}
		read[place.Path] = true
		if f, err := Read(place); err == nil {
			isHarmless := func(s *Server) bool { return s.Guards.Name != "" || s.Disabled }
			servers = append(servers, slices.DeleteFunc(f.Servers, isHarmless)...)
		}
	}
	return servers
}
