package pgserver

import (
	"fmt"
	"net/url"
	"os"
	"strings"
)

const loopback = "127.0.0.1"

// An endpoint is where Postgres listens: host is a socket's folder or, on Windows, loopback.
type endpoint struct {
	host, port, password string
}

func socketName(port string) string { return ".s.PGSQL." + port }

// overrides cancel the environment variables from which pgx fills in what a URL leaves out.
// Each is added only if its variable is set, so that psql also accepts the usual URL.
var overrides = []struct{ variable, key, value string }{
	{"PGAPPNAME", "application_name", ""},
	{"PGCHANNELBINDING", "channel_binding", "prefer"},
	{"PGCONNECT_TIMEOUT", "connect_timeout", "0"},
	{"PGMAXPROTOCOLVERSION", "max_protocol_version", "3.0"},
	{"PGMINPROTOCOLVERSION", "min_protocol_version", "3.0"},
	{"PGOPTIONS", "options", ""},
	{"PGREQUIREAUTH", "require_auth", ""},
	{"PGSSLCERTMODE", "sslcertmode", "disable"},
	{"PGSSLNEGOTIATION", "sslnegotiation", "postgres"},
	{"PGSSLROOTCERT", "sslrootcert", ""},
	{"PGTARGETSESSIONATTRS", "target_session_attrs", "any"},
	{"PGTZ", "timezone", "UTC"},
}

func (e endpoint) url(dbname, serviceFile string) string {
	query := url.Values{"host": {e.host}, "port": {e.port}, "sslmode": {"disable"}}
	for _, o := range overrides {
		if _, set := os.LookupEnv(o.variable); set {
			query.Set(o.key, o.value)
		}
	}
	// A service cannot be switched off, only replaced by another.
	if os.Getenv("PGSERVICE") != "" {
		query.Set("service", database)
		query.Set("servicefile", serviceFile)
	}
	u := url.URL{Scheme: "postgres", User: url.User(superuser), Path: "/" + dbname}
	if e.password != "" {
		u.User = url.UserPassword(superuser, e.password)
	}
	// Postgres URLs do not read "+" as a space.
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

// writeService writes a libpq service file, with which psql and pg_dump find the server.
func (e endpoint) writeService(name string) error {
	text := fmt.Sprintf("[%s]\nhost=%s\nport=%s\nuser=%s\ndbname=%s\n", database, e.host, e.port, superuser, database)
	if e.password != "" {
		text += "password=" + e.password + "\n"
	}
	// A copied folder brings the original's file, with any owner and mode.
	if err := removeFile(name); err != nil {
		return err
	}
	return os.WriteFile(name, []byte(text), 0o600)
}
